"""Our engine under load: the schedules of the `serving` settings, each off and on."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import pandas as pd

from draftgate.decoding.costs import CostTable
from draftgate.errors import ConfigError
from draftgate.evidence.job import Job, Rows
from draftgate.evidence.names import POOLED
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.measure.arrivals import Arrival, Mix, busiest, closed_loop, poisson, timestamps
from draftgate.measure.load_replay import LoadReplay, Replay
from draftgate.measure.ruling import Finding
from draftgate.settings.decoding import DecodingSettings
from draftgate.settings.serving import TrafficSettings
from draftgate.stats.exactness import exactness
from draftgate.stats.load_rows import Load
from draftgate.stats.runs import reused_share
from draftgate.study.load_pairs import TABLES, Pair, replay_pair
from draftgate.study.prompts import Encoded, by_document, in_mix, prompts_of, sampling_of
from draftgate.study.timed_rows import WARM_UP_TOKENS
from draftgate.subjects.engine.arms import ORDINARY, free_arms
from draftgate.subjects.engine.prediction import CostModel
from draftgate.subjects.engine.ranking import Ranking
from draftgate.subjects.engine.target import open_audit, open_certified
from draftgate.targets.reuse import held
from draftgate.workloads.moments import read_timestamps


@dataclass(frozen=True, slots=True)
class Setup:
    arm: str
    capacity_per_s: float  # What a Poisson load is a share of.


SETUP = Table("setup", Setup)


def capacity_per_s(mix: Mix, passes: CostTable, prefills: pd.DataFrame, max_batch: int) -> float:
    """Requests a second that ordinary decoding should finish with a full batch.

    It reads the frozen costs alone, and takes every request to run to its budget.
    """
    prompt = fmean(map(len, mix.prompts.values()))
    output = fmean(mix.budgets.get(name, fmean(mix.output_tokens)) for name in mix.prompts)
    prefill_ms = prompt * prefills["prefill_ms"].sum() / prefills["context"].sum()
    step_ms = passes.verify_ms(1, round(prompt + output / 2), max_batch) / max_batch
    return float(1e3 / (prefill_ms + (output - 1) * step_ms))


class EngineLoad:
    def __init__(self, job: Job) -> None:
        self._job, self._target = job, (target := open_certified(job))
        settings = self._settings = job.setting("serving", TrafficSettings)
        self._audit = open_audit(job, target)
        name = settings.arm or Ranking(job).best(POOLED)
        arm = next((arm for arm in free_arms(job, target) if arm.id == name), None)
        if arm is None:
            raise ConfigError(f"serving.arm={name} needs n-grams, and there is no text for them")
        self._decoding = job.setting("decoding", DecodingSettings)
        self._sampling, self._times_ms = sampling_of(self._decoding), self._arrival_times_ms()
        # Without drafts there is nothing to be lenient with, so that side is always exact.
        sides = [(ORDINARY, replace(self._sampling, lenience=0.0)), (arm, self._sampling)]
        self._replay = [
            LoadReplay(own.backend(target), sampling, settings.max_batch, settings.max_queue)
            for own, sampling in sides
        ]
        test = in_mix(job, prompts_of(job, "test"))
        self._mixes = [self._mix(group) for group in by_document(test, settings.repeats)]
        table, prefills = CostModel.frozen(job).table, job.upstream("cost_table").frame("prefills")
        capacity = capacity_per_s(self._mix(test), table, prefills, settings.max_batch)
        self._setup = Setup(name, capacity)

    def run(self) -> None:
        settings = self._settings
        warm = replace(
            self._mix(prompts_of(self._job, "tune")),
            output_tokens=[WARM_UP_TOKENS],
            cancel_share=0,
            budgets={},
        )
        for replay in self._replay:
            replay.run(closed_loop(warm, settings.max_batch, settings.max_batch, seed=0))
        loads = [
            *(Load("closed_loop", count) for count in sorted(set(settings.clients))),
            *(Load("poisson", share) for share in sorted(set(settings.loads))),
            *([Load("timestamps", 1)] if self._times_ms else []),
        ]
        self._job.write(SETUP, [self._setup])
        # Each repeat visits every load, so that a drift of the machine is not read as one of load.
        pairs = [
            (load, repeat, repeat + at)
            for repeat in range(settings.repeats)
            for at, load in enumerate(loads)
        ]
        self._job.in_shards(TABLES, pairs, lambda pair: self._pair(*pair))

    def _mix(self, prompts: list[Encoded]) -> Mix:
        settings = self._settings
        return Mix.of(prompts, self._decoding, settings.output_tokens, settings.cancel_share)

    def _arrival_times_ms(self) -> Sequence[float]:
        job, asked = self._job, self._job.ingredients.settings.get("timestamps", {})
        if job.has_input("timestamps"):
            return [1e3 * one for one in read_timestamps(job.input("timestamps"), asked["unit"])]
        if not asked.get("from_log"):
            return []
        logged = job.upstream("workload").frame("arrivals")["at_ms"].tolist()
        if len(window := busiest(logged, self._settings.requests)) == 1:
            job.say("leaves out the log's timestamps: no two requests came within a minute")
        return window if len(window) > 1 else []

    def _schedule(self, load: Load, repeat: int) -> list[Arrival]:
        seed = random.Random(f"{self._job.setting('seed', int)} {repeat}").getrandbits(63)
        mix, count = self._mixes[repeat % len(self._mixes)], self._settings.requests
        if load.arrivals == "timestamps":
            return timestamps(mix, self._times_ms, seed)
        if load.arrivals == "poisson":
            return poisson(mix, count, load.level * self._setup.capacity_per_s, seed)
        return closed_loop(mix, count, int(load.level), seed)

    def _pair(self, load: Load, repeat: int, turn: int) -> Rows:
        pair = Pair(load, repeat, repeat % len(self._mixes), turn, self._schedule(load, repeat))
        # A schedule repeats its few prompts, as traffic does not. So only the warm-up's are reused.
        with held(self._target, keep=False):
            return replay_pair(pair, lambda on, asked: self._replay[on].run(asked), self._check)

    def _check(self, asked: Arrival, index: int, replays: dict[bool, Replay]) -> Finding:
        off, on = (replays[side].delivered(index) for side in (False, True))
        query, cut = asked.query(self._sampling), len(on) == asked.cancel_after
        return self._audit.check(query, on, off, "ordinary", cut=cut)


def pair_findings(evidence: Evidence) -> Findings:
    outcomes, (setup,) = evidence.frame("served"), evidence.rows("setup", Setup)
    pairs = outcomes[outcomes["speculation"] & (outcomes["identity"] != "unpaired")]
    decoding = evidence.setting("decoding", DecodingSettings)
    summary = exactness(pairs.assign(arm=setup.arm), decoding)
    if pairs.empty:
        reason = outcomes.loc[outcomes["status"].isin(["failed", "dropped"]), "reason"].iloc[0]
        summary["claim"] = f"no request was served on both sides: {reason}"
    verdict: Any = "failed" if summary["mismatches"] or pairs.empty else "passed"
    return Findings(
        verdict,
        summary["claim"],
        summary | {"pairs": len(pairs), "reused_share": reused_share(outcomes)},
    )
