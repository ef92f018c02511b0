"""Gates and forcing through real Snakemake, on the toy jobs."""

import json
import shlex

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
    assert "Error" not in done.stdout + done.stderr
    assert attempts(new_toy) == [1, 0, 0]
    assert new_toy.evidence("gate.a")["verdict"] == "failed"
    shown = json.loads((new_toy.results / "report" / "latest" / "evidence.json").read_text())
    assert shown["summary"]["rows"]["state"] == "failed"


def test_a_changed_gate_must_pass_again_though_what_it_guards_is_finished(toy):
    (toy.work / "fail-gate").touch()
    done = toy.snakemake("--rerun-triggers", "mtime", settings=["verifier.prompts=2"], check=False)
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
from draftgate.stages.rows import TOTAL, Row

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
