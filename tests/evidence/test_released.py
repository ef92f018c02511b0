"""Results that a release wrote, which every later one must open. Never make a fixture again."""

import tarfile
from pathlib import Path

import pytest
import torch
from mlflow import MlflowClient

import draftgate
from draftgate.evidence.view import Finished
from draftgate.measure.bootstrap import Bootstrap
from draftgate.ncm.checkpoint import load_model
from draftgate.pipeline.verify import verify
from draftgate.report.index.database import Database, uri
from draftgate.report.standings import standings
from draftgate.report.tracking import refresh_index

FORMAT_1 = Path(__file__).with_name("format_1.tar.xz")  # `protocol` at `experiment=tiny`


@pytest.fixture
def results(tmp_path):
    with tarfile.open(FORMAT_1) as tar:
        tar.extractall(tmp_path, filter="data")
    return tmp_path / "results"


def attempts(results):
    return sorted(path.parent for path in results.glob("*/*/*/evidence.json"))


def test_format_1_verifies_and_a_changed_byte_is_found(results):
    audit = verify(results)
    assert (audit.attempts, audit.faults) == (len(attempts(results)), [])

    [table] = results.glob("baseline_timing/*/1/rounds.parquet")
    data = bytearray(table.read_bytes())
    data[len(data) // 2] ^= 1
    table.write_bytes(data)
    assert any("rounds.parquet" in fault for fault in verify(results).faults)


def test_every_table_of_format_1_opens_with_all_its_rows(results):
    rows = [
        (len(run.frame(file.removesuffix(".parquet"))), output.rows)
        for run in map(Finished, attempts(results))
        for file, output in run.manifest.outputs.items()
        if file.endswith(".parquet")
    ]
    assert rows
    assert all(read == recorded for read, recorded in rows)


@pytest.mark.parametrize("job", ["baseline_timing", "pilot_timing"])
def test_timed_runs_of_format_1_reach_the_leaderboard(results, job):
    [run] = map(Finished, results.glob(f"{job}/*/1"))
    requests = run.frame("requests")
    rows = list(standings(run, Bootstrap(0.95, 50, 0)))
    assert len(rows) == requests.loc[requests["cap"] > 0, "arm"].nunique() > 0
    assert all(row.speedup.value > 0 for row in rows)


@pytest.mark.parametrize("arm", ["head", "assistant", "ncm"])
def test_a_drafter_of_format_1_loads_and_drafts(results, arm):
    [path] = results.glob(f"train_drafter.{arm}/*/1/drafter.safetensors")
    target = draftgate.load_target("builtin:tiny")
    drafter = draftgate.load_drafter(path, target)
    drafted = draftgate.generate(target, [5, 6, 7], 12, drafter=drafter)
    assert drafted.tokens == draftgate.generate(target, [5, 6, 7], 12).tokens
    assert any(one.drafted for one in drafted.rounds)


def test_a_next_concept_model_of_format_1_loads(results):
    [path] = results.glob("prefix_cache_training/*/1/*.safetensors")
    weights = load_model(path).state_dict()
    assert weights
    assert all(torch.isfinite(tensor).all() for tensor in weights.values())


def test_the_mlflow_store_of_format_1_keeps_its_runs_and_a_users_note(results):
    database = Database(results)
    before = {name: run.id for name, run in database.runs().items()}
    refresh_index(results, include_private=False)

    assert {name: run.id for name, run in database.runs().items()} == before
    assert len(before) == len(attempts(results))
    [noted] = (run for name, run in before.items() if name.startswith("lookup_baseline/"))
    client = MlflowClient(uri(database.path))
    run = client.get_run(noted)
    assert run.data.tags["mlflow.note.content"] == "A note."
    assert run.data.metrics
    assert "evidence.json" in [file.path for file in client.list_artifacts(noted)]
