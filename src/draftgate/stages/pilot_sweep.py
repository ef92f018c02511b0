"""SD-2: each candidate on the tune split, and its predicted speed-up, frozen before the test."""

from draftgate.evidence.names import POOLED
from draftgate.evidence.view import Evidence, Findings
from draftgate.experiment.candidates import pilot_arms, trained_entries
from draftgate.experiment.job import Job
from draftgate.experiment.sweep import PREDICTIONS, predictions, sweep
from draftgate.experiment.target import open_certified
from draftgate.settings.decoding import DecodingSettings


def measure(job: Job) -> None:
    trained_entries(job)
    target = open_certified(job)
    # Live: in a replay a drafter's weights stay in the processor's cache, and it looks faster.
    sweep(job, target, pilot_arms(job, target), may_replay=False)


def derive(evidence: Evidence) -> Findings:
    rows = predictions(evidence)
    best, _, figures = next(row for row in rows if row[0].stratum == POOLED)
    reason = f"the best on the tune split is {best.arm}, predicted {figures.predicted_speedup:.2f}x"
    policy = evidence.settings("decoding", DecodingSettings).policy
    return Findings("passed", reason, {"best_arm": best.arm, "policy": policy}, {PREDICTIONS: rows})
