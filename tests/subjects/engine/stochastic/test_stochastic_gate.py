import subprocess
import sys
from dataclasses import astuple, fields, replace

import numpy as np
import pytest
from scipy.stats import binom

from draftgate import load_target
from draftgate.decoding import sampling
from draftgate.decoding.transform import Transform
from draftgate.errors import ConfigError
from draftgate.subjects.engine.stochastic.binomial import POWER, detectable_error, p_value
from draftgate.subjects.engine.stochastic.lenient import emitted_law
from draftgate.subjects.engine.stochastic.records import Record
from draftgate.subjects.engine.stochastic.run import run_gate
from draftgate.subjects.engine.stochastic.verdict import verdict
from draftgate.targets.fused.engine import FusedSession
from draftgate.targets.tiny import tiny_model

PROMPTS = {"one": [9, 4, 77, 130, 4, 77, 21, 8]}
TABLES = [field.name for field in fields(Record) if field.name != "declared"]


def run(engine="fused", prompts=PROMPTS, **settings):
    settings = {"temperature": 0.5, "top_p": 0.9, "draws": 100, **settings}
    return run_gate(load_target("builtin:tiny", engine), tiny_model(), prompts, **settings)


def failed_layers(record):
    return {failure.split(":")[0] for failure in verdict(record).failures}


@pytest.fixture(scope="module")
def record():
    return run(lenience=0.3)


def test_the_real_sampler_passes_and_is_exact_in_rational_arithmetic(record):
    judged = verdict(record)
    assert (judged.passed, judged.failures, judged.approximate) == (True, [], True)
    assert {row.total_variation for row in record.exact if row.arithmetic == "rational"} == {0}
    assert {row.case for row in record.state} == {"chain", "tree", "batch"}
    assert 0.2 < judged.detectable_error < 0.35


def test_it_passes_on_the_transformers_engine():
    first = run("transformers", top_k=8)
    assert (verdict(first).passed, verdict(first).approximate, first.lenient) == (True, False, [])


def test_a_seed_repeats_the_record(record):
    assert run(lenience=0.3) == record


def test_rows_are_flat(record):
    rows = [record.declared, *(row for name in TABLES for row in getattr(record, name))]
    assert {type(value) for row in rows for value in astuple(row)} == {str, int, float}


def resample_from_p(patch):
    patch.setattr(sampling, "residual", lambda p, token, q: p)


def q_before_the_transforms(patch):
    real = sampling.DraftSampler.sample

    def sample(self, logits, drafted):
        token, q = real(self, logits, drafted)
        return token, Transform(1.0)(logits).astype(q.dtype)

    patch.setattr(sampling.DraftSampler, "sample", sample)


def lenient_threshold(patch):
    real = sampling.choose_token
    patch.setattr(sampling, "choose_token", lambda p, kids, streams, _: real(p, kids, streams, 0.5))


@pytest.mark.parametrize("plant", [resample_from_p, q_before_the_transforms, lenient_threshold])
@pytest.mark.slow
def test_a_biased_sampler_is_caught_by_enumeration_and_by_draws_on_both_models(plant, monkeypatch):
    plant(monkeypatch)
    biased = run(draws=700)
    assert failed_layers(biased) == {"exact", "statistical"}
    drawn = [failure for failure in verdict(biased).failures if failure.startswith("statistical")]
    assert {failure.startswith("statistical: one/") for failure in drawn} == {True, False}


def test_a_cache_that_keeps_the_wrong_rows_of_a_tree_is_caught_by_the_state_layer(monkeypatch):
    def commit(self, rows):
        self.length += len(rows)

    monkeypatch.setattr(FusedSession, "commit", commit)
    stale = run()
    assert failed_layers(stale) == {"state"}
    assert {row.case for row in stale.state if row.logit_error > 1e-3} == {"tree", "batch"}


@pytest.mark.parametrize("table", TABLES)
def test_a_missing_table_fails(record, table):
    assert not verdict(replace(record, **{table: []})).passed


@pytest.mark.parametrize("table", ["plan", "exact", "cells", "state", "lenient"])
def test_a_missing_row_fails(record, table):
    assert not verdict(replace(record, **{table: getattr(record, table)[:-1]})).passed


def test_no_rows_at_all_fail_every_layer(record):
    empty = replace(record, **{table: [] for table in TABLES})
    assert failed_layers(empty) == {"exact", "statistical", "state", "lenient"}


@pytest.mark.parametrize(
    ("table", "change"),
    [
        ("exact", {"total_variation": float("nan")}),
        ("exact", {"total_variation": 1e-30}),
        ("cells", {"probability": float("nan")}),
        ("cells", {"count": 0}),
        ("state", {"logit_error": float("nan")}),
        ("state", {"rewound": 0}),
    ],
)
def test_a_spoiled_row_fails(record, table, change):
    first, *rest = getattr(record, table)
    assert not verdict(replace(record, **{table: [replace(first, **change), *rest]})).passed


def test_the_verdict_needs_no_torch():
    code = (
        "import sys, draftgate.subjects.engine.stochastic.verdict; sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_the_test_is_exact_at_small_counts_and_boundaries():
    assert p_value(0, 5, 0.5) == pytest.approx(1 / 16)
    assert (p_value(0, 9, 0.0), p_value(1, 9, 0.0), p_value(8, 9, 1.0)) == (1, 0, 0)


@pytest.mark.parametrize("probability", [0.0, 0.004, 0.3, 0.5, 1.0])
def test_the_detectable_error_is_caught_with_the_stated_power(probability):
    error, counts = detectable_error(200, probability, 1e-4), np.arange(201)
    rejected = counts[[p_value(count, 200, probability) <= 1e-4 for count in counts]]
    truths = [true for true in (probability - error, probability + error) if 0 <= true <= 1]
    assert min(binom.pmf(rejected, 200, true).sum() for true in truths) == pytest.approx(POWER)


def test_the_lenient_distance_is_the_extra_acceptance(record):
    p, q = np.array([0.5, 0.3, 0.2]), np.array([0.1, 0.2, 0.7])
    law, rate = emitted_law(p, q, 0.5)
    assert [*law, rate] == pytest.approx([0.34, 0.26, 0.4, 0.7])
    assert emitted_law(p, q, 0)[0] == pytest.approx(p)
    law, rate = emitted_law(np.array([0, 0.4, 0.6]), np.array([0, 0.0, 1.0]), 0.5)
    assert [*law, rate] == [0, 0, 1, 1]
    for row in record.lenient:
        assert row.total_variation == pytest.approx(row.lenient_acceptance - row.exact_acceptance)
    assert max(row.total_variation for row in record.lenient) > 0.01


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0},
        {"draws": 5},
        {"alpha": 0},
        {"prompts": {}},
        {"prompts": {"a": [3] * 4090}},
    ],
)
def test_settings_that_could_prove_nothing_are_refused(settings):
    with pytest.raises(ConfigError):
        run(**settings)
