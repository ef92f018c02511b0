import argparse
import json
import shutil

import pytest

from draftgate.commands import workflow
from draftgate.errors import ConfigError, EvidenceError, InputError
from draftgate.evidence import bundle as bundling
from draftgate.evidence import verify as audit
from draftgate.evidence.attempts import Bundle
from draftgate.evidence.bundle import unpacked
from draftgate.evidence.hashing import file_hash
from draftgate.evidence.records import Manifest, Output
from draftgate.evidence.verify import verify
from draftgate.evidence.view import Finished
from draftgate.report import plots
from draftgate.report.blocks import Drawing
from draftgate.study import workload


@pytest.fixture
def only(monkeypatch):
    """Derive just these jobs again, which is quicker."""
    monkeypatch.setattr(Manifest, "ruled_out", False)  # Those would count as derived.
    return lambda *jobs: monkeypatch.setattr(audit, "_same_code", lambda one: one.job in jobs)


def export(results, destination, *words):
    parser = argparse.ArgumentParser()
    workflow.register(parser.add_subparsers())
    line = ["export", str(destination), f"results_dir={results.root}", *words]
    arguments = parser.parse_args(line)
    assert arguments.action(arguments) == 0
    return destination


@pytest.fixture
def bundle(results, tmp_path):
    return export(results, tmp_path / "my bundle")


def test_a_bundle_has_no_private_file_or_local_path_and_is_derived_again(finished, results, bundle):
    assert not list(bundle.rglob("prompt_text.*")) + list(bundle.rglob("outputs.*"))
    assert str(finished.root) in (results.folder("workload") / "evidence.json").read_text()
    for path in (*bundle.rglob("*.json"), *bundle.glob("report.*")):
        assert str(finished.root) not in path.read_text()
    verdict = (results.folder("report") / "verdict.json").read_bytes()
    assert (bundle / "verdict.json").read_bytes() == verdict
    # With the code that wrote it, which the checkout may have left behind.
    done = finished.draftgate("verify", f"results_dir={bundle}")
    attempts = len(Bundle.read(bundle).originals)
    assert f"{attempts} attempts hashed, {attempts} of them derived again" in done.stdout


@pytest.mark.parametrize(
    ("name", "private"), [("a.tar.gz", False), ("a.tar.xz", False), ("a.zip", True)]
)
def test_an_archive_verifies_and_is_private_only_by_its_flag(
    results, tmp_path, only, name, private
):
    words = ["--include-private"] if private else ["report.include_private=true"]
    archive = export(results, tmp_path / name, "experiment=tiny", *words)
    only("go_no_go")
    found = verify(archive)
    assert (found.faults, found.rederived) == ([], 1)
    with unpacked(archive) as folder:
        assert bool(list(folder.rglob("prompt_text.parquet"))) == private
        assert bool(list(folder.rglob("*.safetensors"))) == private
    archive.write_bytes(archive.read_bytes()[:2000])
    with pytest.raises(InputError, match="not a whole"):
        verify(archive)


def test_weights_are_withheld_though_they_are_not_private(results, tmp_path, only, monkeypatch):
    report = results.manifest("report")
    monkeypatch.setattr(bundling, "_report", lambda *_: report)  # Resealing makes it stale.
    (weights := results.folder("go_no_go") / "model.safetensors").write_text("weights")
    public = Output(sha256=file_hash(weights), rows=None, private=False, derived=False)
    results.reseal("go_no_go", outputs={weights.name: public})
    bundle = export(results, tmp_path / "bundle")
    place = str(weights.relative_to(results.root))
    assert place in Bundle.read(bundle).withheld
    assert not (bundle / place).exists()
    only()
    assert verify(bundle).faults == []


def test_a_private_report_is_rendered_again_unless_it_is_asked_for(results, tmp_path, monkeypatch):
    (page := results.folder("report") / "report.html").write_text("a secret")
    private = Output(sha256=file_hash(page), rows=None, private=True, derived=False)
    results.reseal("report", outputs={page.name: private})
    asked = export(results, tmp_path / "asked", "--include-private")
    assert (asked / page.name).read_text() == "a secret"

    monkeypatch.setattr(bundling, "source_hashes", lambda _: {"draftgate": "edited"})
    with pytest.raises(EvidenceError, match="other code wrote it"):
        export(results, tmp_path / "public")
    monkeypatch.setattr(bundling, "source_hashes", lambda _: {})
    monkeypatch.setattr(plots, "svg", lambda *_: Drawing(b"", b""))
    public = (export(results, tmp_path / "public") / page.name).read_text()
    assert "Should I serve it?" in public
    assert "Prompts and outputs" not in public
    assert "verdict.json" in Bundle.read(tmp_path / "public").files


def test_a_bundle_cannot_withhold_a_public_file_or_lose_an_attempt(bundle, only):
    only()
    (rounds,) = bundle.glob("baseline_timing/*/1/rounds.parquet")
    declared = json.loads((bundle / "bundle.json").read_text())
    declared["withheld"].append(str(rounds.relative_to(bundle)))
    (bundle / "bundle.json").write_text(json.dumps(declared))
    rounds.unlink()
    shutil.rmtree(bundle / "go_no_go")
    (bundle / "report.md").write_text("10x")
    decision, report, table = verify(bundle).faults
    assert "go_no_go" in decision
    assert "report.md is gone or changed" in report
    assert table.endswith("rounds.parquet was deleted")


def test_a_summary_that_needs_a_withheld_table_is_named(bundle, only, monkeypatch):
    only("workload")
    monkeypatch.setattr(workload, "derive", lambda evidence: evidence.frame("prompt_text"))
    found = verify(bundle)
    assert (found.faults, found.rederived) == ([], 0)
    (note,) = (note for note in found.notes if "prompt_text.parquet, which is withheld" in note)
    assert note.startswith(str(bundle / "workload"))


@pytest.mark.parametrize("file", ["outputs.parquet", "evidence.json"])
def test_a_file_missing_from_ordinary_results_fails_verify_and_export(
    results, tmp_path, only, file
):
    only()
    (results.folder("baseline_timing") / file).unlink()
    assert verify(results.root).faults[0].endswith(f"{file} was deleted")
    with pytest.raises(EvidenceError, match=f"{file} was deleted"):
        export(results, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["results"]


def test_a_record_that_does_not_match_its_rows_fails_although_its_hashes_do(results, only):
    only("lookup_baseline")
    evidence = Finished(results.folder("lookup_baseline"))
    evidence.frame("arms").assign(speedup=9.0).to_parquet(path := evidence.folder / "arms.parquet")
    outputs = evidence.manifest.outputs
    forged = outputs[path.name].model_copy(update={"sha256": file_hash(path)})
    results.reseal("lookup_baseline", outputs=outputs | {path.name: forged})
    expected = f"{evidence.folder}: arms.parquet does not follow from the raw tables"
    assert expected in verify(results.root).faults


def test_export_overwrites_nothing_and_needs_a_report(results, tmp_path):
    for destination in (tmp_path, results.root / "inside", "experiment=tiny"):
        with pytest.raises(ConfigError):
            export(results, destination)
    with pytest.raises(ConfigError, match="no study has these settings"):
        export(results, tmp_path / "out", "experiment=full")
    shutil.rmtree(results.root / "report")
    with pytest.raises(EvidenceError, match="no current report"):
        export(results, tmp_path / "out")
