import importlib
from functools import partial

import pandas as pd
import pytest
from support.workflow import finished, project  # noqa: F401

from draftgate.errors import ConfigError, InputError
from draftgate.evidence.job import Job
from draftgate.evidence.view import Finished
from draftgate.ncm.cache import NoCache
from draftgate.pipeline.plan import Plan
from draftgate.prefix_cache import gate as prefix_cache_gate
from draftgate.prefix_cache.bench import cost_rows, quality_rows, speedup_rows
from draftgate.prefix_cache.training import sudoku_recipe
from draftgate.settings.load import load_config
from draftgate.settings.project import PROJECT
from draftgate.stats.bootstrap import Bootstrap
from draftgate.training import trainer

RECIPES = sorted(path.stem for path in (PROJECT / "config" / "prefix_cache").glob("*.yaml"))


def specs(*overrides):
    planned = Plan(["experiment=tiny", *overrides]).specs.items()
    return {name.removeprefix("prefix_cache_"): spec for name, spec in planned if "prefix" in name}


def run(spec, folder):
    folder.mkdir(exist_ok=True)
    stage, job = importlib.import_module(spec.module), Job(folder, spec, {})
    stage.measure(job)
    return job, stage.derive(job)


@pytest.fixture(scope="module")
def tiny():
    return specs()


@pytest.fixture(scope="module")
def trained(tiny, tmp_path_factory):
    return run(tiny["training"], tmp_path_factory.mktemp("trained"))[0]


@pytest.mark.parametrize("name", RECIPES)
def test_every_shipped_recipe_describes_a_model(name):
    recipe = load_config([f"prefix_cache={name}"]).prefix_cache.recipe
    codec, generator = sudoku_recipe(recipe).configs()
    assert codec.block_length == generator.prefix_length == recipe.size**2


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("size=6", "36 cells"),
        ("generator.heads=5", "twice the heads"),
        ("size=5", "size"),
        ("pool_boards=0", "pool_boards"),
        ("codec.steps=0", "steps"),
        ("precision=half", "precision"),
    ],
)
def test_a_recipe_that_cannot_be_built_is_refused_before_any_job(override, words):
    with pytest.raises(ConfigError, match=f"prefix_cache.recipe.*{words}"):
        load_config([f"prefix_cache.recipe.{override}"])


@pytest.mark.parametrize(
    ("override", "rerun"),
    [
        ("seed=1", {"training", "timing", "quality", "bench"}),
        ("prefix_cache.timing.repetitions=9", {"timing", "bench"}),
        ("prefix_cache.test_boards=7", {"quality", "bench"}),
        ("decision.min_speedup=2", {"bench"}),
    ],
)
def test_a_setting_reruns_only_the_jobs_that_it_can_affect(tiny, override, rerun):
    assert {name for name, spec in specs(override).items() if spec.key != tiny[name].key} == rerun


def test_the_gate_guards_every_job_and_is_in_no_key(tiny):
    for name in ("training", "timing", "quality", "bench"):
        assert "prefix_cache_gate" in tiny[name].gates.keys() - tiny[name].ingredients.upstream


def test_a_cache_that_recomputes_fails_the_stage(tiny, tmp_path, monkeypatch):
    planted = partial(prefix_cache_gate.run_gate, new_cache=NoCache)
    one_model = dict([next(iter(prefix_cache_gate.gate_models(0).items()))])
    monkeypatch.setattr(prefix_cache_gate, "run_gate", lambda *_: planted(one_model, (1, 2), 0))
    _, findings = run(tiny["gate"], tmp_path)
    assert findings.verdict == "failed"
    assert "prefix_work" in findings.reason


def test_interrupted_training_resumes_to_the_same_checkpoint(tiny, trained, tmp_path, monkeypatch):
    step, taken = trainer._step, []

    def interrupted_once(*arguments):
        taken.append(1)
        if len(taken) == 36:  # The codec's 20 steps, and 5 after the generator's save at 10.
            raise KeyboardInterrupt
        step(*arguments)

    monkeypatch.setattr(trainer, "_step", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        run(tiny["training"], tmp_path)
    resumed, _ = run(tiny["training"], tmp_path)
    assert len(taken) == 36 + 10
    for file in ("model.safetensors", "curve.parquet"):
        assert resumed.outputs[file] == trained.outputs[file]


def test_a_users_checkpoint_counts_by_its_bytes_and_trains_nothing(trained, tmp_path):
    original, copy = trained.folder / "model.safetensors", tmp_path / "mine.safetensors"
    copy.write_bytes(original.read_bytes())
    given = specs(f"prefix_cache.checkpoint.path={original}")
    assert "training" not in given
    assert specs(f"prefix_cache.checkpoint.path={copy}")["bench"].key == given["bench"].key
    job, findings = run(given["timing"], tmp_path / "timing")
    assert findings.summary.checkpoint_sha256 == trained.outputs["model.safetensors"].sha256
    assert "the user's" in job.data_rights

    copy.write_bytes(b"not a model")
    damaged = specs(f"prefix_cache.checkpoint.path={copy}")
    assert damaged["bench"].key != given["bench"].key
    with pytest.raises(InputError, match="safetensors"):
        run(damaged["quality"], tmp_path / "quality")


def test_the_workflow_runs_on_a_users_checkpoint(trained, project):
    given = f"prefix_cache.checkpoint.path={trained.folder / 'model.safetensors'}"
    done = project.draftgate("run", "prefix_cache_bench", given)
    assert "[prefix_cache_bench] passed" in done.stdout + done.stderr
    assert "the user's" in project.evidence("prefix_cache_timing")["data_rights"]
    assert len(project.attempts("prefix_cache_training")) == 1


def test_a_device_that_is_not_there_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="cuda:99 is not available"):
        run(specs("prefix_cache.device=cuda:99")["training"], tmp_path)


def timings(**paths_ms):
    phases = [("first_call", [900]), ("warmup", [500])]
    rows = [
        (2, path, phase, repetition, elapsed_ms)
        for path, measured in paths_ms.items()
        for phase, times in [*phases, ("measured", measured)]
        for repetition, elapsed_ms in enumerate(times)
    ]
    return pd.DataFrame(rows, columns=["batch", "path", "phase", "repetition", "elapsed_ms"])


@pytest.mark.parametrize(("fast", "slow"), [("split", "joint"), ("joint", "split")])
def test_the_speedup_is_paired_and_against_the_faster_uncached_path(fast, slow):
    ms = pd.Series(range(1, 11))
    frame = timings(cached=ms, **{fast: 2 * ms, slow: 3 * ms})
    (row,) = speedup_rows(frame, Bootstrap(0.95, 200, 0))
    assert row.against == fast
    assert (row.speedup, row.low, row.high) == pytest.approx((2, 2, 2))


def test_percentiles_and_totals_leave_out_the_first_call_and_warmups():
    held = {"batch": 2, "path": "cached", "payload_bytes": 1, "peak_bytes": 2, "weight_bytes": 3}
    (row,) = cost_rows(timings(cached=range(21)), pd.DataFrame([held]))
    assert (row.first_call_ms, row.p50_ms, row.p95_ms, row.total_ms) == (900, 10, 19, 210)
    assert row.boards_per_s == 200


def test_quality_pools_cells_and_clues_over_boards():
    answers = pd.DataFrame(
        {"difficulty": "easy", "path": "joint", "tokens": [[1] * 16] * 2, "clues": 8}
        | {"solved": [True, False], "cells_correct": [16, 8], "clues_kept": [8, 6]}
        | {"same_codes": [True, False], "same_tokens": True}
    )
    (row,) = quality_rows(answers)
    assert (row.solved, row.cell_accuracy, row.clue_retention) == (0.5, 0.75, 0.875)
    assert (row.boards, row.same_codes, row.same_tokens) == (2, 1, 2)


def test_the_workflow_keeps_every_timing_and_board_and_reports_the_limits(finished):
    bench = Finished(finished.attempts("prefix_cache_bench")[-1])
    timed, answered = (bench.upstream(f"prefix_cache_{job}") for job in ("timing", "quality"))
    assert len(timed.frame("timings")) == 2 * 3 * (1 + 1 + 8)
    assert len(answered.frame("boards")) == 3 * 3 * 6
    assert timed.manifest.engine == {"engine": "ncm", "device": "cpu", "dtype": "float32"}
    assert "own seeded generator" in bench.manifest.data_rights
    assert bench.manifest.summary["recommendation"]["verdict"] == "keep experimental"
    page = (finished.results / "report" / "latest" / "report.md").read_text()
    assert "only 288 solutions" in page
    assert "The boards are our own" in page
