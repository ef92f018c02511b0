"""Gates and forcing through real Snakemake, on the toy jobs."""

import json
import re
import shlex

import pytest
from support.toy import SHARDS


def attempts(toy):
    return [len(toy.attempts(job)) for job in ("gate.a", "rows", "go_no_go")]


def worked(toy):
    return len((toy.work / "worked").read_text().split())


def test_a_damaged_table_is_refused_and_the_command_in_the_refusal_mends_it(toy):
    table = toy.attempts("rows")[0] / "rows.parquet"
    table.write_bytes(table.read_bytes()[:-9])
    refused = toy.draftgate("run", "go_no_go", check=False)
    last = refused.stderr.splitlines()[-1]
    assert refused.returncode == 1
    assert "evidence of rows is refused: rows.parquet was changed" in last
    assert attempts(toy) == [1, 1, 1]

    program, *words = shlex.split(last.partition("measure again with: ")[2])
    toy.python("-m", f"{program}.cli", *words)
    assert (attempts(toy), worked(toy)) == ([2, 2, 1], 2 * SHARDS)
    states = {stage: one["state"] for stage, one in toy.status().items()}
    assert states == {"rows": "passed", "go_no_go": "stale", "report": "passed"}


def test_a_failed_gate_blocks_what_follows_is_kept_and_is_reported(new_toy):
    (new_toy.work / "fail-gate").touch()
    done = new_toy.draftgate("run", check=False)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("draftgate: gate.a failed: a planted mismatch")
    log = done.stderr.splitlines()[-2].removeprefix("draftgate: the log of gate.a is ")
    assert "a planted mismatch" in (new_toy.work / log).read_text()
    assert "Error" not in done.stdout + done.stderr
    assert attempts(new_toy) == [1, 0, 0]
    assert new_toy.evidence("gate.a")["verdict"] == "failed"
    shown = json.loads((new_toy.results / "report" / "latest" / "evidence.json").read_text())
    assert shown["summary"]["rows"]["state"] == "failed"


def test_a_changed_gate_must_pass_again_though_what_it_guards_is_finished(toy):
    (toy.work / "fail-gate").touch()
    done = toy.snakemake(settings=["verifier.prompts=2"], check=False)
    assert done.returncode
    assert "draftgate: gate.a failed: a planted mismatch" in done.stderr
    assert "Report: " in done.stdout

    (toy.work / "fail-gate").unlink()
    toy.draftgate("run", "gate.a", "verifier.prompts=2")
    assert (attempts(toy), worked(toy)) == ([3, 1, 1], SHARDS)


def test_snakemakes_own_flags_measure_again(toy):
    toy.snakemake("go_no_go", "--no-hooks", "-f")
    assert attempts(toy) == [1, 1, 2]
    toy.snakemake("go_no_go", "--no-hooks", "-R", "rows")
    assert (attempts(toy), worked(toy)) == ([2, 2, 3], 2 * SHARDS)
    assert toy.evidence("go_no_go")["upstream"]["rows"]["attempt"] == 2


def test_verify_finds_a_summary_and_a_table_that_do_not_follow_from_the_rows(toy):
    forge = """
import sys
from pathlib import Path
from draftgate.evidence.hashing import file_hash
from draftgate.evidence.records import Manifest
from draftgate.evidence.tables import write_table
from draftgate.study.rows import TOTAL, Row

folder = Path(sys.argv[1])
manifest = Manifest.read(folder)
write_table(folder / TOTAL.file, TOTAL.arrow([Row(1000)]))
sealed = manifest.outputs[TOTAL.file].model_copy(update={"sha256": file_hash(folder / TOTAL.file)})
forged = {"summary": {"total": 1000}, "outputs": {TOTAL.file: sealed}}
manifest.model_copy(update=forged).write(folder)
"""
    toy.python("-c", forge, str(toy.attempts("go_no_go")[0]))
    done = toy.draftgate("verify", check=False)
    assert done.returncode == 1
    assert "summary does not follow from its tables" in done.stderr
    assert "total.parquet does not follow from the raw tables" in done.stderr


@pytest.mark.parametrize("way", ["draftgate", "snakemake"])
def test_asking_for_a_finished_job_runs_a_changed_gate_far_beneath_it_and_no_more(toy, way):
    if way == "draftgate":
        toy.draftgate("run", "go_no_go", "verifier.prompts=2")
    else:
        toy.snakemake("go_no_go", settings=["verifier.prompts=2"])
    assert (attempts(toy), worked(toy)) == ([2, 1, 1], SHARDS)


def test_a_sweep_runs_a_shared_job_once_even_if_it_is_forced(toy):
    sweep = ("run", "--multirun", "--force", "verifier.prompts=2,3")
    lines = [
        line for line in toy.draftgate(*sweep, "-n").stdout.splitlines() if line[:5] == "Jobs:"
    ]
    assert lines == ["Jobs: gate.a, rows, go_no_go.", "Jobs: gate.a."]
    assert attempts(toy) == [1, 1, 1]
    assert toy.draftgate(*sweep).stdout.endswith("Compared: 2\n")
    assert (attempts(toy), worked(toy)) == ([3, 2, 2], 2 * SHARDS)


def test_a_failed_study_does_not_stop_the_sweep(toy):
    (toy.work / "fail-gate").touch()
    done = toy.draftgate("run", "-m", "verifier.prompts=2,1", check=False)
    assert done.returncode == 1
    assert done.stdout.endswith("Compared: 2\n")
    assert re.fullmatch(r"draftgate: these studies failed: tiny-\w+", done.stderr.splitlines()[-1])


def test_one_file_is_one_study_to_snakemake_and_to_every_command(new_toy):
    (folder := new_toy.work / "my study").mkdir()
    (folder / "s.yaml").write_text("results_dir: out\nverifier:\n  prompts: 2\n")
    new_toy.snakemake("--configfile", "my study/s.yaml")
    words = ("--configfile", "my study/s.yaml")
    assert {one["state"] for one in new_toy.status(*words).values()} == {"passed"}
    assert "Nothing needs to be measured" in new_toy.draftgate("run", *words).stderr
    assert new_toy.draftgate("verify", *words).stdout.startswith("4 attempts")
    new_toy.python("-m", "draftgate.cli", "export", "bundle", "experiment=tiny", *words)
    assert (folder / "out" / "rows").is_dir()
    assert not new_toy.results.exists()
