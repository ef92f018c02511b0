"""Whose report a bundle holds, and what the commands say of one that was changed."""

import json
import shutil

import pytest

from draftgate.cli import main
from draftgate.evidence.records import read_sealed, write_sealed
from draftgate.evidence.verify import verify


def files(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.mark.parametrize("study", ["engine", "server"])
@pytest.mark.parametrize("by", ["settings", "name"])
def test_an_export_holds_the_report_of_the_study_that_it_was_asked_for(
    studies, tmp_path, capsys, study, by
):
    [report] = (path.resolve().parent for path in studies.glob(f"studies/{study}-*/report.html"))
    words = read_sealed(report)["overrides"] if by == "settings" else ["--study", study]
    assert main(["export", str(tmp_path / "out"), f"results_dir={studies}", *words]) == 0
    assert any((tmp_path / "out").glob("server_*")) == (study == "server")
    on_the_leaderboard = "these studies: engine-" in capsys.readouterr().out
    assert on_the_leaderboard == (study == "server")
    assert (tmp_path / "out" / "report.md").read_bytes() == (report / "report.md").read_bytes()
    assert verify(tmp_path / "out").faults == []


def test_a_private_bundle_has_no_other_studys_prompts(studies, tmp_path):
    words = [f"results_dir={studies}", "--study", "server", "--include-private"]
    assert main(["export", str(tmp_path / "out"), *words]) == 0
    [prompts] = (tmp_path / "out").glob("workload/*/*/prompt_text.parquet")
    assert read_sealed(prompts.parent)["study_id"] == "server"
    assert verify(tmp_path / "out").faults == []


def test_settings_that_no_study_has_export_nothing(studies, tmp_path):
    words = [f"results_dir={studies}", "experiment=tiny", "study.id=engine", "seed=7"]
    assert main(["export", str(tmp_path / "out"), *words]) != 0
    assert not (tmp_path / "out").exists()


def spoil_a_table(bundle):
    next(bundle.glob("server_timing/*/1/requests.parquet")).write_text("x")
    return "requests.parquet"


def spoil_a_manifest(bundle):
    next(bundle.glob("server_load/*/1/evidence.json")).write_text("{")
    return "server_load"


def lose_an_attempt(bundle):
    shutil.rmtree(bundle / "serving_decision")
    return "serving_decision"


def add_a_file(bundle):
    (bundle / "prompts.jsonl").write_text("private")
    return "prompts.jsonl"


def add_a_file_to_an_attempt(bundle):
    (next(bundle.glob("workload/*/1")) / ".notes").write_text("private")
    return ".notes"


def give_the_bundle_a_later_format(bundle):
    record = bundle / "bundle.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 99}))
    return "format 99"


def give_an_attempt_a_later_format(bundle):
    [folder] = bundle.glob("serving_decision/*/1")
    write_sealed(folder, read_sealed(folder) | {"format_version": 99})
    return "format 99"


@pytest.mark.parametrize("command", ["verify", "compare"])
@pytest.mark.parametrize(
    "change",
    [
        spoil_a_table,
        spoil_a_manifest,
        lose_an_attempt,
        add_a_file,
        add_a_file_to_an_attempt,
        give_the_bundle_a_later_format,
        give_an_attempt_a_later_format,
    ],
)
def test_a_change_to_a_bundle_is_named(published, capsys, command, change):
    named = change(published)
    assert main([command, f"results_dir={published}"]) != 0
    assert named in capsys.readouterr().err


def test_a_file_beside_the_bundle_in_its_archive_is_named(published, tmp_path, capsys):
    named = add_a_file(published.parent)
    archive = shutil.make_archive(tmp_path / "packed", "zip", published.parent)
    assert main(["verify", f"results_dir={archive}"]) != 0
    assert named in capsys.readouterr().err


def test_the_index_that_ui_makes_in_a_bundle_is_no_fault(published):
    (published / "mlflow").mkdir()
    (published / "mlflow" / "mlflow.db").touch()
    assert verify(published).faults == []


def test_no_run_changes_an_unpacked_bundle(published, fresh):
    before, where = files(published), f"results_dir={published}"
    by_command = fresh.draftgate("run", "report", where, check=False)
    by_snakemake = fresh.snakemake("report", settings=[where], check=False)
    for done in (by_command, by_snakemake):
        assert done.returncode
        assert "is an exported bundle" in done.stdout + done.stderr
    assert files(published) == before
