"""The runner alone, in this process, on the toy jobs."""

import errno
import importlib
import json
import os
import sys
import tempfile
from pathlib import Path

import pytest
from support import toy

from draftgate.errors import EvidenceError
from draftgate.evidence.layout import evidence_link, spec_file
from draftgate.evidence.notes import take_notes
from draftgate.evidence.provenance import library_versions
from draftgate.evidence.records import Ingredients, Manifest, Spec
from draftgate.evidence.source import source_hashes
from draftgate.evidence.store import Store
from draftgate.evidence.view import Finished
from draftgate.pipeline import runner
from draftgate.pipeline.plan import RUNNER
from draftgate.study.inputs import local_input

ROOT = Path("results")


@pytest.fixture(autouse=True)
def _apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(os, "environ", os.environ.copy())  # A job sets thread counts.
    monkeypatch.setattr(runner, "commit_and_dirty", lambda: (None, None))
    if torch := sys.modules.get("torch"):
        monkeypatch.setattr(torch, "set_num_threads", lambda count: None)


def spec_of(name, *, reads=(), gates=(), inputs=None, module="support.toy", **changed):
    ingredients = {
        "job": name,
        "source": source_hashes([RUNNER, module]),
        "settings": {},
        "inputs": {},
        "libraries": library_versions(["numpy"]),
        "upstream": {one.name: one.key for one in reads},
        "machine": None,
    }
    return Spec(
        stage=name,
        module=module,
        classes=[],
        ingredients=Ingredients(**ingredients | changed),
        inputs=inputs or {},
        gates={one.name: one.key for one in gates},
        timed=False,
        threads=1,
        config={"study": {"id": "toy", "experiment": "toy"}, "set_aside": []},
        overrides=["study.id=a b"],
    )


def standing(spec):
    return Store(ROOT).standing(spec.name, spec.key)


def forced(spec):
    return spec.model_copy(update={"supersedes": Store(ROOT).newest(spec.name, spec.key)})


def stop_at(spec, point):
    (full := Path(f"full-{point}")).touch()
    with pytest.raises(OSError, match="No space"):
        runner.run(spec, ROOT)
    full.unlink()


def worked():
    return [int(index) for index in Path("worked").read_text().split()]


def values(spec):
    return list(Finished(standing(spec).folder).frame("rows")["value"])


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flatter(path):
    path.write_text(path.read_text().replace('"total": 66', '"total": 99'))


@pytest.mark.parametrize(
    ("name", "harm", "said"),
    [
        ("rows.parquet", flip, "rows.parquet was changed"),
        ("rows.parquet", halve, "rows.parquet was changed"),
        ("total.parquet", Path.unlink, "total.parquet was deleted"),
        ("evidence.json", flatter, "evidence.json was edited"),
        ("evidence.json", halve, "evidence.json is cut short"),
        ("evidence.json", Path.unlink, "evidence.json was deleted"),
    ],
)
def test_damaged_evidence_is_refused_by_its_readers_and_never_overwritten(name, harm, said):
    rows = spec_of("rows")
    reader = spec_of("go_no_go", reads=[rows])
    runner.run(rows, ROOT)
    harm(standing(rows).folder / name)
    for spec in (reader, rows):
        with pytest.raises(EvidenceError, match=f"of rows is refused: {said}") as refusal:
            runner.run(spec, ROOT)
        assert str(refusal.value).endswith("draftgate run rows 'study.id=a b' --force")

    runner.run(forced(rows), ROOT)
    runner.run(reader, ROOT)
    assert standing(reader).manifest.upstream["rows"].attempt == 2


def test_a_refusal_names_the_damaged_job_and_not_the_stale_one_between():
    rows = spec_of("rows")
    between = spec_of("go_no_go", reads=[rows])
    runner.run(rows, ROOT)
    runner.run(between, ROOT)
    flip(standing(rows).folder / "rows.parquet")
    with pytest.raises(EvidenceError, match="evidence of rows is refused"):
        runner.run(spec_of("last", reads=[between]), ROOT)


def test_a_missing_or_failed_gate_blocks_and_a_failure_is_kept_when_it_passes():
    gate = spec_of("gate.a")
    rows = spec_of("rows", gates=[gate])
    with pytest.raises(EvidenceError, match=r"rows needs gate\.a, which is missing"):
        runner.run(rows, ROOT)
    Path("fail-gate").touch()
    assert runner.run(gate, ROOT).startswith("a planted mismatch")
    with pytest.raises(EvidenceError, match="which is failed: a planted mismatch"):
        runner.run(rows, ROOT)
    Path("fail-gate").unlink()
    assert runner.run(gate, ROOT) is runner.run(rows, ROOT) is None
    verdicts = [Manifest.read(folder).verdict for folder in Store(ROOT).finished("gate.a")]
    assert verdicts == ["failed", "passed"]


def test_forcing_measures_once_more_and_makes_readers_stale_but_not_what_is_gated():
    rows = spec_of("rows")
    reader, gated = spec_of("go_no_go", reads=[rows]), spec_of("gate.a", gates=[rows])
    for spec in (rows, rows, reader, gated):
        runner.run(spec, ROOT)
    again = forced(rows)
    runner.run(again, ROOT)
    runner.run(again, ROOT)
    assert worked() == 2 * list(range(toy.SHARDS))
    assert (standing(reader).state, standing(gated).state) == ("stale", "passed")


def test_a_resumed_attempt_keeps_its_shards_and_their_contention():
    rows = spec_of("rows")
    stop_at(rows, 4)
    assert standing(rows).reason.startswith("the disk is full")
    shards = standing(rows).folder / "shards"
    flip(shards / "rows-1" / "rows.parquet")
    for index, busy in ((0, 3.0), (2, 0.0), (3, 0.0)):
        record = shards / f"rows-{index}" / "shard.json"
        changed = {"seconds": 2.0, "other_cores": busy}
        record.write_text(json.dumps(json.loads(record.read_text()) | changed))
    runner.run(rows, ROOT)
    manifest = standing(rows).manifest
    assert (worked(), values(rows)) == ([0, 1, 2, 3, 1, 4, 5], list(range(12)))
    assert (manifest.attempt, manifest.resumed) == (1, 1)
    assert manifest.contention["earlier_seconds"] == 6.0
    assert manifest.contention["earlier_other_cores"] == 1.0
    assert not shards.exists()


def test_shards_are_not_resumed_once_what_they_were_made_from_has_run_again():
    source = spec_of("gate.a")
    rows = spec_of("rows", reads=[source])
    runner.run(source, ROOT)
    stop_at(rows, 2)
    runner.run(forced(source), ROOT)
    runner.run(rows, ROOT)
    assert worked() == [0, 1, *range(toy.SHARDS)]
    assert standing(rows).manifest.attempt == 2


@pytest.mark.parametrize("writes", range(18))
def test_a_disk_that_fills_at_any_write_loses_and_doubles_no_row(writes, monkeypatch):
    rows, left = spec_of("rows"), iter(range(writes))

    def fsync(descriptor):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as full:
        full.setattr(os, "fsync", fsync)
        try:
            runner.run(rows, ROOT)
        except OSError:
            assert not standing(rows).usable
        else:
            assert writes >= 2 * toy.SHARDS
    runner.run(rows, ROOT)
    assert values(rows) == list(range(2 * toy.SHARDS))
    assert len(worked()) <= toy.SHARDS + 1
    assert standing(rows).manifest.attempt == 1
    assert not list(ROOT.rglob("*.partial"))


@pytest.mark.parametrize(
    ("changed", "said"),
    [
        ({"machine": "another-8c"}, "planned for the machine another-8c.*set machine="),
        ({"libraries": library_versions([]) | {"numpy": "0.1"}}, "planned for numpy 0.1"),
        ({"source": {}}, "was edited after this run was planned"),
    ],
)
def test_a_job_does_not_run_under_a_key_that_is_untrue_of_it(changed, said):
    with pytest.raises(EvidenceError, match=said):
        runner.run(spec_of("rows", **changed), ROOT)
    assert not Path("worked").exists()


def test_an_input_that_changed_after_planning_is_refused():
    Path("prompts").write_text("one")
    rows = spec_of("rows", inputs={"file": local_input("file", "prompts")})
    Path("prompts").write_text("two")
    with pytest.raises(EvidenceError, match="prompts changed after this run was planned"):
        runner.run(rows, ROOT)


def test_a_module_that_the_digest_missed_is_recorded():
    importlib.import_module("draftgate.pipeline.terminal")
    runner.run(gate := spec_of("gate.a"), ROOT)
    assert "draftgate.pipeline.terminal" in standing(gate).manifest.undigested_modules


def test_a_crash_is_recorded_and_leaves_one_line_for_the_launcher(monkeypatch):
    monkeypatch.setattr(toy, "derive", lambda evidence: 1 // 0)
    spec = spec_of("gate.a")
    file = spec_file(ROOT, spec.name, spec.key)
    file.parent.mkdir(parents=True)
    file.write_text(spec.model_dump_json())
    assert runner.main(evidence_link(ROOT, spec.name, spec.key)) == 1
    (note,) = take_notes(file.parent)
    assert note.startswith("gate.a failed: ZeroDivisionError")
    assert standing(spec).state == "failed"
    assert "1 // 0" in (standing(spec).folder / "starts" / "0001.json").read_text()
