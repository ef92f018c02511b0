"""Replay the schedules of the `serving` settings with speculation off and on."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import pandas as pd

from draftgate.decoding.costs import CostTable
from draftgate.errors import ConfigError, EvidenceError
from draftgate.evidence.job import Job
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.measure.arrivals import Mix, busiest, closed_loop, poisson, timestamps
from draftgate.stats.load_rows import Load
from draftgate.study.load_pairs import Pair, replay_pairs, replayed_findings, schedule_seed
from draftgate.study.prompts import by_document, in_mix, mix_of, prompts_of
from draftgate.subjects.engine.prediction import CostModel
from draftgate.subjects.engine.records import Costs, ReplayJob, SweptChoice
from draftgate.subjects.engine.subject import EngineSubject
from draftgate.subjects.engine.target import certified_modes
from draftgate.workloads.moments import read_timestamps


@dataclass(frozen=True, slots=True)
class Setup:
    arm: str
    capacity_per_s: float  # What a Poisson load is a share of.


SETUP = Table("setup", Setup)


def measure(job: Job) -> None:
    asked, subject = job.settings(ReplayJob), EngineSubject(job)
    traffic = asked.serving
    if traffic.max_batch > 1 and "batch" not in certified_modes(job):
        raise EvidenceError(
            "verifier_gate did not certify batches on this target; set serving.max_batch=1"
        )
    if (arm := traffic.arm or job.summary_of(SweptChoice).arm) not in subject.arms():
        raise ConfigError(f"serving.arm={arm} needs n-grams, and there is no text for them")
    test, times_ms = in_mix(job, prompts_of(job, "test")), _arrival_times_ms(job, asked)
    whole, *mixes = (
        mix_of(group, asked.decoding, traffic.output_tokens, traffic.cancel_share)
        for group in (test, *by_document(test, traffic.repeats))
    )
    prefills = job.upstream(Costs.JOB).frame("prefills")
    capacity = capacity_per_s(whole, CostModel.frozen(job).table, prefills, traffic.max_batch)
    job.write(SETUP, [Setup(arm, capacity)])

    def pair(load: Load, repeat: int, turn: int) -> Pair:
        group, seed = repeat % len(mixes), schedule_seed(asked.seed, repeat)
        if load.arrivals == "timestamps":
            schedule = timestamps(mixes[group], times_ms, seed)
        elif load.arrivals == "poisson":
            schedule = poisson(mixes[group], traffic.requests, load.level * capacity, seed)
        else:
            schedule = closed_loop(mixes[group], traffic.requests, int(load.level), seed)
        return Pair(load, repeat, group, turn, schedule, traffic.max_batch, traffic.max_queue)

    loads = [
        *(Load("closed_loop", count) for count in sorted(set(traffic.clients))),
        *(Load("poisson", share) for share in sorted(set(traffic.loads))),
        *([Load("timestamps", 1)] if times_ms else []),
    ]
    # Each repeat visits every load, so that a drift of the machine is not read as one of load.
    pairs = [
        pair(load, repeat, repeat + at)
        for repeat in range(traffic.repeats)
        for at, load in enumerate(loads)
    ]
    replay_pairs(subject, arm, pairs)


def derive(evidence: Evidence) -> Findings:
    return replayed_findings(evidence, evidence.rows(SETUP.name, Setup)[0].arm)


def capacity_per_s(mix: Mix, passes: CostTable, prefills: pd.DataFrame, max_batch: int) -> float:
    """Requests a second that ordinary decoding should finish with a full batch.

    It reads the frozen costs alone, and takes every request to run to its budget.
    """
    prompt = fmean(map(len, mix.prompts.values()))
    output = fmean(mix.budgets.get(name, fmean(mix.output_tokens)) for name in mix.prompts)
    prefill_ms = prompt * prefills["prefill_ms"].sum() / prefills["context"].sum()
    step_ms = passes.verify_ms(1, round(prompt + output / 2), max_batch) / max_batch
    return float(1e3 / (prefill_ms + (output - 1) * step_ms))


def _arrival_times_ms(job: Job, asked: ReplayJob) -> Sequence[float]:
    if job.has_input("timestamps"):
        return [
            1e3 * one for one in read_timestamps(job.input("timestamps"), asked.timestamps.unit)
        ]
    if not asked.timestamps.from_log:
        return []
    logged = job.upstream("workload").frame("arrivals")["at_ms"].tolist()
    if len(window := busiest(logged, asked.serving.requests)) == 1:
        job.say("leaves out the log's timestamps: no two requests came within a minute")
    return window if len(window) > 1 else []
