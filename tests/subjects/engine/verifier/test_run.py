from collections import Counter
from dataclasses import asdict

import pyarrow as pa
import pytest
import torch
from support.families import FAMILIES, tiny
from support.llamas import llama, text

from draftgate import load_target
from draftgate.errors import ConfigError
from draftgate.subjects.engine.verifier.run import run_gate
from draftgate.subjects.engine.verifier.verdict import verdict
from draftgate.targets.checkpoint import load_model
from draftgate.targets.fused.engine import FusedTarget
from draftgate.targets.stock.engine import TransformersTarget

EVERY_MODE = ("chain", "tree", "batch")


def gate(target, model, prompt=None, **options):
    options = {"max_new_tokens": 8, "max_draft": 4} | options
    return run_gate(target, model, {"p": prompt or text(14)}, **options)


def modes(record):
    decision = verdict(record.checks, allow_near_ties=False)
    assert decision.passed, decision.reason
    return decision.modes


@pytest.fixture(scope="module")
def builtin():
    target, model = load_target("builtin:tiny"), load_model("builtin:tiny")
    prompts = {"first": text(200, 1, 258), "second": text(30, 2, 258)}
    record = run_gate(target, model, prompts, max_new_tokens=24, max_draft=8)
    return record, target, model


def test_the_fused_engine_runs_and_passes_every_case(builtin):
    record = builtin[0]
    assert modes(record) == EVERY_MODE
    assert {check.status for check in record.checks} == {"passed"}
    assert {check.prompt_id for check in record.checks} == {"first", "second"}


def test_the_fixtures_show_what_their_names_say(builtin):
    def opening(fixture):
        rows = [row for row in builtin[0].rounds if row.fixture == fixture and row.index == 0]
        return [
            (row.drafted, row.accepted, row.committed) for row in rows if "whole" not in row.case
        ]

    assert opening("wrong_first_token") == [(4, 0, 1)]
    assert opening("later_mismatch") == [(8, depth, depth + 1) for depth in range(1, 8)]
    assert opening("all_match") == [(8, 8, 9), (2, 2, 3), (1, 1, 2)]
    assert opening("eos_in_block")[:2] == [(1, 1, 1), (2, 2, 2)]
    assert opening("tree") == [(9, 3, 4), (9, 3, 4), (9, 0, 1)]
    assert opening("ragged_batch")[:3] == [(4, 1, 2), (2, 2, 3), (0, 0, 1)]


def test_the_rows_make_tables_that_agree(builtin):
    record = builtin[0]
    for rows in (record.checks, record.rounds, record.outputs):
        assert pa.Table.from_pylist([asdict(row) for row in rows]).num_rows == len(rows)
    rounds = Counter((row.fixture, row.case, row.prompt_id) for row in record.rounds)
    names = [(check.fixture, check.case, check.prompt_id) for check in record.checks]
    assert len(set(names)) == len(names)
    assert [rounds[name] for name in names] == [check.rounds for check in record.checks]
    assert all(row.expected == row.actual for row in record.outputs)
    assert not record.mismatches


def test_no_generation_config_is_left_changed(builtin):
    untouched = load_model("builtin:tiny").generation_config
    assert builtin[1].generation_config == builtin[2].generation_config == untouched


@pytest.mark.parametrize("family", FAMILIES)
def test_the_transformers_engine_passes_on_every_kind_of_cache(family):
    record = gate(TransformersTarget(tiny(family)), tiny(family))
    chains_only = family in ("mamba", "mamba2", "jamba")
    assert modes(record) == (("chain", "batch") if chains_only else EVERY_MODE)


def test_a_model_that_repeats_one_token_passes():
    model = llama()
    model.lm_head.weight.zero_()
    record = gate(FusedTarget(model), model)
    assert record.outputs[0].actual == [0] * 8
    assert modes(record) == EVERY_MODE


@pytest.mark.parametrize(
    ("config", "settings", "options"),
    [
        ({"vocab_size": 2}, {}, {"prompt": [0, 1, 1]}),
        ({"max_position_embeddings": 10}, {"forced_eos_token_id": 3}, {"max_draft": 8}),
        ({}, {"eos_token_id": list(range(64))}, {}),
        ({}, {"repetition_penalty": 1.5, "eos_token_id": 7, "min_new_tokens": 4}, {}),
        ({}, {}, {"prompt": [5], "max_new_tokens": 1, "max_draft": 1}),
    ],
    ids=["two tokens", "small context", "ends at once", "processors", "smallest settings"],
)
def test_an_awkward_model_passes(config, settings, options):
    model = llama(**config)
    model.generation_config.update(**settings)
    assert modes(gate(FusedTarget(model), model, **options)) == EVERY_MODE


def test_a_model_whose_logits_are_too_large_for_float32_passes_in_float64():
    def model():
        """As in GPT-2, all logits of a row share a large part, which magnifies rounding."""
        own = tiny("gpt2").double().requires_grad_(False)
        own.transformer.ln_f.weight.normal_(generator=torch.Generator().manual_seed(0))
        own.lm_head.weight = torch.nn.Parameter(own.lm_head.weight + 2000, requires_grad=False)
        return own

    assert modes(gate(TransformersTarget(model()), model())) == EVERY_MODE


def test_a_checkpoint_that_asks_for_beams_fails_by_name():
    model = llama()
    model.generation_config.num_beams = 2
    decision = verdict(gate(FusedTarget(model), model).checks, False)
    assert not decision.passed
    assert "num_beams" in decision.reason


@pytest.mark.parametrize(("prompts", "cap"), [({}, 4), ({"p": []}, 4), ({"p": [1]}, 0)])
def test_a_gate_with_nothing_to_check_is_refused(prompts, cap):
    with pytest.raises(ConfigError, match="verifier gate needs"):
        run_gate(None, None, prompts, max_new_tokens=4, max_draft=cap)
