"""Studies in 16 bits, and of a model too large to hold twice."""

from unittest import mock

import pytest
import torch
from support.requests import checkpoint
from support.requests import run_jobs as run_jobs

from draftgate.backends.protocol import Query
from draftgate.decoding.trace import Result
from draftgate.subjects.engine import subject, target
from draftgate.targets.checkpoint import Checkpoint
from draftgate.targets.fused.engine import FusedTarget
from draftgate.targets.tiny import tiny_model


@pytest.fixture
def twins(tmp_path, monkeypatch):
    """Each token has a twin of the same score, which a pass with drafts prefers by a hair."""
    model, score = tiny_model().requires_grad_(False), FusedTarget._score
    for weight in (model.lm_head.weight, model.model.embed_tokens.weight):
        weight[128:256] = weight[:128]
    model.save_pretrained(folder := checkpoint(tmp_path / "twins"))

    def rounded(own, work, greedy):
        for logits in (scores := score(own, work, greedy=False)):
            logits[:, 128:256] += 2e-4 * (len(logits) > 1)
        return scores

    monkeypatch.setattr(FusedTarget, "_score", rounded)
    return f"target.model={folder}"


@pytest.mark.slow
def test_a_bfloat16_study_passes_by_default_and_counts_what_rounding_changed(run_jobs, twins):
    decided = run_jobs("serving_decision", twins, "target.dtype=bfloat16")
    gate = decided.upstream("draft_sweep").upstream("verifier_gate")
    summary, changed = gate.manifest.summary, gate.frame("roundings")
    assert (gate.manifest.verdict, summary["outcome"]) == ("passed", "rounding")
    assert 0 < len(changed) == decided.manifest.summary["rounding"]["gate_tokens"]
    assert changed["regret"].max() == summary["largest_regret"] <= summary["limit"]
    assert decided.manifest.summary["correct"] == "rounding"
    assert f"rounding changed {len(changed)} tokens" in decided.manifest.summary["claim"]
    assert "identical" not in gate.manifest.reason + decided.manifest.summary["claim"]

    assert decided.manifest.summary["rounding"]["timed_outputs"] > 0


def test_rounding_in_float32_is_refused_by_default(run_jobs, twins):
    refused = run_jobs("verifier_gate", twins).manifest
    assert (refused.verdict, refused.summary["outcome"]) == ("failed", "rounding")
    allowed = run_jobs("verifier_gate", twins, "verifier.allow_near_ties=true").manifest
    assert allowed.verdict == "passed", allowed.reason


def test_the_reference_is_never_asked_to_confirm_two_outputs_of_one_prompt():
    engine, query = subject.EngineSubject(None), Query([1], 2)
    engine._audit = mock.Mock()
    outputs = {"ordinary": [1, 2], "lookup@4": [1, 3]}
    results = {arm: Result(tokens, "length", [], 1, 2) for arm, tokens in outputs.items()}
    for arm, result in results.items():
        engine.audit(arm, query, result, results, closely=True)
    assert engine._audit.check.call_args_list == [
        mock.call(query, [1, 2]),
        mock.call(query, [1, 3], [1, 2], "ordinary"),
    ]


def test_the_stochastic_gate_passes_in_bfloat16(run_jobs):
    gate = run_jobs("stochastic_gate", "target.dtype=bfloat16", "decoding.temperature=0.8")
    assert gate.manifest.verdict == "passed", gate.manifest.reason
    assert gate.manifest.summary["max_logit_error"] > 1e-3


def test_a_gate_that_cannot_tell_fails(run_jobs):
    gate = run_jobs("verifier_gate", "target.dtype=bfloat16", "verifier.ceiling=0.001").manifest
    assert (gate.verdict, gate.summary["outcome"]) == ("failed", "cannot tell")


@pytest.mark.slow
def test_a_large_model_s_whole_copy_is_opened_once_and_before_the_engine(
    run_jobs, tmp_path, monkeypatch
):
    tiny_model().to(torch.bfloat16).save_pretrained(folder := checkpoint(tmp_path / "model"))
    opened = []

    def watch(owner, name):
        call = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: opened.append(name) or call(*args))

    watch(Checkpoint, "whole")
    watch(subject, "open_certified")
    monkeypatch.setattr(target, "_LARGE_BYTES", 0)
    timed = run_jobs("baseline_timing", f"target.model={folder}")
    assert opened == ["whole", "open_certified"]
    requests = timed.frame("requests").query("condition == 'measured'")
    assert set(requests["identity"]) == {"identical"}
    assert requests.query("arm == 'generate'")["prompt_id"].nunique() == 2
