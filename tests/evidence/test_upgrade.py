"""Format 1 reads as today's types, and keeps every figure that it stored."""

from draftgate.evidence.records import Manifest, read_sealed
from draftgate.evidence.store import Store
from draftgate.evidence.upgrade import upgraded
from draftgate.pilot import records as pilot
from draftgate.pilot.verdict import GoNoGo
from draftgate.prefix_cache import records as cache
from draftgate.study import records as study
from draftgate.study.verdicts import Choice, Decision, Replayed, Timed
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
