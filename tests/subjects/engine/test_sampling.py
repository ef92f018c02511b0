import pandas as pd
import pytest
from support.workflow import finished, project  # noqa: F401

from draftgate.evidence.view import Finished
from draftgate.pipeline.plan import Plan
from draftgate.settings.decoding import DecodingSettings
from draftgate.settings.stochastic import GatedSampling
from draftgate.subjects.engine import stochastic_gate

# The gate's own defaults, so that the shared run's gate serves.
LENIENT = ("decoding.temperature=0.7", "decoding.top_p=0.9", "decoding.lenience=0.3")
TIMED = ("target_streams", "draft_sweep", "baseline_timing", "serving_replay")


def specs(*settings):
    return Plan(["experiment=tiny", *settings]).specs


@pytest.mark.parametrize(
    ("given", "gated"),
    [
        ((0.0, None, None, 0.0), (0.7, None, 0.9, 0.3)),
        ((1.2, 5, None, 0.0), (1.2, 5, None, 0.3)),
        ((1.2, None, 0.5, 0.1), (1.2, None, 0.5, 0.1)),
    ],
)
def test_the_gate_takes_the_configured_policy_and_defaults_only_for_what_is_off(given, gated):
    names = ("temperature", "top_k", "top_p", "lenience")
    decoding = DecodingSettings(max_new_tokens=8, **dict(zip(names, given, strict=True)))
    assert GatedSampling.of(decoding).model_dump() == dict(zip(names, gated, strict=True))


def test_only_sampled_runs_need_the_gate_and_the_budget_is_not_in_its_key():
    greedy, sampled = specs("decoding.max_new_tokens=9"), specs("decoding.temperature=0.8")
    assert specs()["stochastic_gate"].key == greedy["stochastic_gate"].key
    assert sampled["stochastic_gate"].key != greedy["stochastic_gate"].key
    for job in TIMED:
        assert "stochastic_gate" in sampled[job].ingredients.upstream
        assert "stochastic_gate" not in greedy[job].ingredients.upstream


def test_the_gate_states_its_policy_its_power_and_the_error_of_lenience(finished):
    evidence = finished.evidence("stochastic_gate")
    summary = evidence["summary"]
    assert summary["policy"] == "sampling (temperature 0.7, top_p 0.9)"
    assert 0 < summary["detectable_error"] < 1
    assert summary["approximate"]["max_total_variation"] > 0
    assert "Lenience 0.3 is APPROXIMATE" in evidence["reason"]
    assert "## Stochastic gate" in (finished.results / "report/latest/report.md").read_text()


def test_counts_that_stray_from_the_law_fail_the_stage(project):
    (folder,) = project.attempts("stochastic_gate")
    cells = pd.read_parquet(folder / "cells.parquet")
    own = cells["case"] == cells["case"].iloc[-1]
    cells.loc[own, "count"] = cells.loc[own, "count"].to_numpy()[::-1]
    cells.to_parquet(folder / "cells.parquet")
    findings = stochastic_gate.derive(Finished(folder))
    assert findings.verdict == "failed"
    assert "statistical" in findings.reason


def test_a_lenient_run_reads_the_gate_compares_no_tokens_and_says_approximate(project):
    (project.work / "times.txt").write_text("7.0\n7.01\n7.01\n")
    small = ["timing.repeats=1", "timing.warmups=0", "timing.every_cap=[]"]
    small += [f"drafters.{name}=null" for name in ("lookup", "suffix", "ngram", "auto_ngram")]
    small += ["serving.clients=[]", "serving.loads=[]", "serving.timestamps.path=times.txt"]
    project.snakemake("serving", "--no-hooks", settings=[*LENIENT, *small])

    gate = project.evidence("stochastic_gate")["key"]
    assert {project.evidence(job)["upstream"]["stochastic_gate"]["key"] for job in TIMED} == {gate}
    for job in ("baseline_timing", "lookup_baseline", "serving_replay", "serving"):
        summary = project.evidence(job)["summary"]
        assert summary["policy"].startswith("APPROXIMATE sampling (temperature 0.7, top_p 0.9")
        assert "only approximate the target's law" in summary["claim"]
    requests = Finished(project.attempts("baseline_timing")[-1]).frame("requests")
    assert set(requests["identity"]) == {"sampled"}
    served = Finished(project.attempts("serving_replay")[-1]).frame("served")
    assert served["approximate"].equals(served["speculation"])
    assert set(served["arrival_ms"].round()) == {0, 10}
