"""Format 1 reads as today's types, and keeps every figure that it stored."""

import shutil

import pytest

from draftgate.evidence.records import Manifest, read_sealed, write_sealed
from draftgate.evidence.store import Store
from draftgate.evidence.upgrade import upgraded
from draftgate.evidence.view import Finished
from draftgate.pilot import records as pilot
from draftgate.pilot.verdict import GoNoGo
from draftgate.prefix_cache import records as cache
from draftgate.stats.outcomes import Cause
from draftgate.study import records as study
from draftgate.study.verdicts import Choice, Decision, Replayed, ServingRow, Timed
from draftgate.subjects.engine import records as engine
from draftgate.subjects.server import records as server

TYPES = {  # Of each job's summary, and then of its settings.
    "workload": [study.Workload, study.WorkloadJob],
    "verifier_gate": [engine.VerifierGate, engine.VerifierJob, engine.OnTarget],
    "stochastic_gate": [engine.StochasticGate, engine.StochasticJob],
    "cost_table": [engine.Costs, engine.CostJob],
    "target_streams": [engine.Streams, engine.StreamsJob],
    "draft_sweep": [engine.SweptChoice, study.Requests, engine.FreeDrafters],
    "baseline_timing": [Timed, engine.BaselineJob],
    "decision_timing": [Timed, study.Requests],
    "pilot_timing": [Timed, study.Requests],
    "lookup_baseline": [engine.Baseline, study.Intervals],
    "load_check": [Replayed, study.Requests],
    "serving_replay": [Replayed, engine.ReplayJob],
    "serving": [engine.Serving, engine.ServingJob],
    "server_gate": [server.Gate, server.GateJob, server.OnServers],
    "server_sweep": [Choice, server.InBlocks],
    "server_timing": [Timed, study.Requests],
    "server_load": [Replayed, study.Requests],
    "server_baseline": [server.ServerBaseline, study.Intervals],
    "serving_decision": [Decision],
    "go_no_go": [GoNoGo],
    "pilot_plan": [pilot.FrozenPlan],
    "teacher_shard": [pilot.Shard],
    "rollout_shard": [pilot.Shard, pilot.ShardJob],
    "train_codec": [pilot.Reconstructed, pilot.CodecJob],
    "train_drafter": [pilot.Trained, pilot.DrafterJob],
    "pilot_sweep": [pilot.PilotSweep, pilot.Candidates, pilot.SweepJob],
    "pilot_quality": [pilot.Quality, pilot.Candidates],
    "drafter_pilot": [pilot.DrafterPilot, pilot.Candidates],
    "prefix_cache_gate": [cache.Gate],
    "prefix_cache_training": [cache.Trained, cache.TrainingJob],
    "prefix_cache_timing": [cache.Timing, cache.TimingJob],
    "prefix_cache_quality": [cache.Quality, cache.QualityJob],
    "prefix_cache_bench": [cache.Bench, cache.BenchJob],
}


def rule_of(manifest):
    return manifest.job.partition(".")[0]


def keeps(new, old):
    if isinstance(old, dict):
        return all(keeps(new[name], one) for name, one in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(keeps, new, old))
    return new == old


def test_every_summary_and_slice_of_settings_reads_as_its_type(released):
    manifests = map(Manifest.read, Store(released).finished())
    typed = [one for one in manifests if rule_of(one) in TYPES and one.verdict == "passed"]
    assert typed
    for manifest in typed:
        summary, *settings = TYPES[rule_of(manifest)]
        assert isinstance(manifest.summary_as(summary), summary)
        assert all(isinstance(manifest.settings_as(kind), kind) for kind in settings)


def test_an_upgrade_only_adds_and_a_second_one_adds_nothing(released):
    for folder in Store(released).finished():
        once = upgraded(read_sealed(folder), folder, read_sealed)
        assert keeps(once, read_sealed(folder))
        assert upgraded(once, folder, read_sealed) == once


def test_every_table_of_verdicts_reads_as_the_rows_of_its_summary(released):
    for run in map(Finished, Store(released).finished()):
        if run.manifest.job in ("serving_decision", "go_no_go"):
            rows, decision = run.rows("serving", ServingRow), run.manifest.summary_as(Decision)
            assert rows == decision.serving


def attempt(root, job, study="server"):
    [folder] = (one for one in Store(root).finished(job) if read_sealed(one)["study_id"] == study)
    return folder


def store(folder, **fields):
    write_sealed(folder, read_sealed(folder) | fields)


def plant(folder, table, rows, identity):
    frame = Finished(folder).frame(table)
    frame.loc[frame.query(rows).index[0], "identity"] = identity
    frame.to_parquet(folder / f"{table}.parquet")


@pytest.mark.parametrize(
    ("reason", "cause"),
    [
        ("the interval spans 1.05x; decision.max_minutes ended the timing", Cause.SPANS_BAR),
        ("too few test documents for an interval: 3 of 8", Cause.TOO_FEW),
        ("other processes kept 0.90 cores busy while it was timed", Cause.CONTENTION),
        ("other work kept 0.90 cores busy", Cause.CONTENTION),
        ("most outputs loop, which inflates acceptance", Cause.MOSTLY_LOOPS),
        ("without the outputs that loop, 1.01x does not clear 1.05x", Cause.ONLY_WITH_LOOPS),
        (
            "nothing to speculate on: every output ends at its first token",
            Cause.NOTHING_TO_SPECULATE_ON,
        ),
        ("it has no test prompts", Cause.NOT_TIMED),
        ("none of its prompts was timed at a first try", Cause.NOT_TIMED),
        ("25% of the prompts had to be sent again, which is too many", Cause.RESENT),
        ("an earlier run sent these prompts to a URL that may remember them", Cause.REMEMBERED),
        ("3 requests are lost with speculation, and 0 without", Cause.LOST_REQUESTS),
        ("a replay delivered no token", Cause.NO_TOKENS),
        ("one repeat, or one document, gives no interval", Cause.ONE_GROUP),
    ],
)
def test_each_sentence_of_the_release_has_its_cause(studies, reason, cause):
    folder = attempt(studies, "serving_decision")
    summary = read_sealed(folder)["summary"]
    summary["serving"][0]["reason"] = summary["load"]["reason"] = reason
    store(folder, summary=summary)
    decision = Manifest.read(folder).summary_as(Decision)
    assert (decision.serving[0].cause, decision.load.cause) == (cause, cause)


def test_only_the_arm_that_the_gate_found_wrong_has_a_fault(studies):
    found = {one.job: [*one.faults] for one in map(Manifest.read, Store(studies).finished())}
    assert {job: arms for job, arms in found.items() if arms} == {"server_gate": ["wrong"]}


@pytest.mark.parametrize(
    ("study", "job", "table", "rows", "arm"),
    [
        ("server", "server_timing", "requests", "arm == 'fast'", "fast"),
        ("server", "server_load", "served", "speculation", "fast"),
        ("engine", "baseline_timing", "requests", "arm == 'ngram@2'", "ngram@2"),
        ("engine", "load_check", "served", "speculation", "ngram@2"),
    ],
)
def test_a_wrong_output_of_a_timed_job_is_held_against_its_arm(
    studies, study, job, table, rows, arm
):
    folder = attempt(studies, job, study)
    store(folder, verdict="failed", reason="why", summary={})
    assert Manifest.read(folder).faults == {}
    plant(folder, table, rows, "mismatch")
    assert Manifest.read(folder).faults == {arm: "why"}


def test_a_wrong_output_in_the_sweep_is_held_against_its_arm(studies):
    folder = attempt(studies, "server_sweep")
    store(folder, summary={"arm": "fast", "faulty": ["slow"]})
    swept = Finished(folder).frame("swept")
    swept.assign(faults=(swept["arm"] == "slow") * 1).to_parquet(folder / "swept.parquet")
    manifest = Manifest.read(folder)
    assert ([*manifest.faults], manifest.summary_as(Choice).arms["slow"]) == (["slow"], "fault")


def test_rounding_on_the_tune_split_alone_reaches_the_decision(studies):
    plant(attempt(studies, "server_sweep"), "requests", "arm == 'fast'", "near_tie")
    decided = Manifest.read(attempt(studies, "serving_decision"))
    assert decided.summary_as(Decision).correct == "rounding"


@pytest.mark.parametrize(("study", "serve"), [("server", "on"), ("engine", "off")])
def test_a_decision_opens_though_all_that_it_read_is_gone(studies, tmp_path, study, serve):
    alone = shutil.copytree(attempt(studies, "serving_decision", study), tmp_path / "alone")
    assert {row.verdict for row in Manifest.read(alone).summary_as(Decision).serving} == {serve}
