"""Studies in 16 bits, and of a model too large to hold twice."""

import pytest
import torch
from support.requests import checkpoint
from support.requests import run_jobs as run_jobs

from draftgate.experiment import target, timed_arms
from draftgate.stages import baseline_timing
from draftgate.targets.checkpoint import Checkpoint
from draftgate.targets.tiny import tiny_model


@pytest.mark.slow
def test_a_bfloat16_study_passes_by_default_and_counts_what_rounding_changed(run_jobs):
    decided = run_jobs("serving_decision", "target.dtype=bfloat16")
    gate = decided.upstream("verifier_gate")
    summary, changed = gate.manifest.summary, gate.frame("roundings")
    assert (gate.manifest.verdict, summary["outcome"]) == ("passed", "rounding")
    assert 0 < len(changed) == decided.manifest.summary["rounding"]["gate_tokens"]
    assert changed["regret"].max() == summary["largest_regret"] <= summary["limit"]
    assert f"rounding changed {len(changed)} tokens" in decided.manifest.reason
    assert "identical" not in gate.manifest.reason + decided.manifest.reason

    refused = run_jobs("verifier_gate", "target.dtype=bfloat16", "verifier.allow_near_ties=false")
    assert (refused.manifest.verdict, refused.manifest.summary["outcome"]) == ("failed", "rounding")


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
    for owner, name in (
        (Checkpoint, "whole"),
        (timed_arms, "open_audit"),
        (baseline_timing, "open_certified"),
    ):

        def noting(*args, name=name, call=getattr(owner, name)):
            opened.append(name)
            return call(*args)

        monkeypatch.setattr(owner, name, noting)
    monkeypatch.setattr(target, "_LARGE_BYTES", 0)
    timed = run_jobs("baseline_timing", f"target.model={folder}")
    assert opened == ["whole", "open_certified", "open_audit"]
    requests = timed.frame("requests").query("condition == 'measured'")
    assert set(requests["identity"]) == {"identical"}
    assert requests.query("arm == 'generate'")["prompt_id"].nunique() == 2
