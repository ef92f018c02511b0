"""The load replay as a job: each schedule with speculation off and on, and their outputs."""

import random
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd

from draftgate.analysis.costs import CostTable
from draftgate.analysis.exactness import exactness
from draftgate.analysis.load_rows import Burst, Load, Outcome
from draftgate.analysis.prediction import CostModel
from draftgate.analysis.ranking import Ranking
from draftgate.decoding.trace import Round
from draftgate.errors import ConfigError
from draftgate.evidence.names import POOLED
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.experiment.arms import ORDINARY, free_arms
from draftgate.experiment.arrivals import Arrival, Mix, closed_loop, poisson, timestamps
from draftgate.experiment.audit import Audit
from draftgate.experiment.findings import Check, Finding, Identity, Mismatch
from draftgate.experiment.job import Job, Rows
from draftgate.experiment.load_replay import LoadReplay, Replay
from draftgate.experiment.prompts import Encoded, by_document, prompts_of, sampling_of
from draftgate.experiment.target import open_certified, open_reference
from draftgate.experiment.timed_arms import WARM_UP_TOKENS, Tokens
from draftgate.experiment.timer import counterbalanced
from draftgate.host.contention import watch_contention
from draftgate.host.memory import restart_peak, stretch_peak_bytes
from draftgate.settings.decoding import DecodingSettings
from draftgate.settings.serving import TrafficSettings
from draftgate.workloads.text import loops


@dataclass(frozen=True, slots=True)
class Setup:
    arm: str
    capacity_per_s: float  # What a Poisson load is a share of.


@dataclass(frozen=True, slots=True)
class Pairing:
    repeat: int
    speculation: bool
    group: int  # Of documents. Schedules of different groups share none.


@dataclass(frozen=True, slots=True)
class Window:
    place: int  # In the order of its pair.
    wall_ms: float
    busy_ms: float
    peak_memory_bytes: int  # Of the process.
    other_cores: float


@dataclass(frozen=True, slots=True)
class Checked:
    identity: Identity  # Against the other side.
    check: Check
    loops: bool


@dataclass(frozen=True, slots=True)
class Numbered:
    request: int


SETUP = Table("setup", Setup)
REPLAYS = Table("replays", (Load, Pairing, Window))
OUTCOMES = Table("served", (Load, Pairing, Outcome, Checked))
BURSTS = Table("bursts", (Load, Pairing, Burst))
ROUNDS = Table("rounds", (Load, Pairing, Numbered, Round))
OUTPUTS = Table("outputs", (Load, Pairing, Numbered, Tokens), private=True)
MISMATCHES = Table("mismatches", (Load, Pairing, Numbered, Mismatch), private=True)
TABLES = [REPLAYS, OUTCOMES, BURSTS, ROUNDS, OUTPUTS, MISMATCHES]


def capacity_per_s(mix: Mix, passes: CostTable, prefills: pd.DataFrame, max_batch: int) -> float:
    """Requests a second that ordinary decoding should finish with a full batch.

    It reads the frozen costs alone, and takes every request to run to its budget.
    """
    prompt, output = fmean(map(len, mix.prompts.values())), fmean(mix.output_tokens)
    prefill_ms = prompt * prefills["prefill_ms"].sum() / prefills["context"].sum()
    step_ms = passes.verify_ms(1, round(prompt + output / 2), max_batch) / max_batch
    return float(1e3 / (prefill_ms + (output - 1) * step_ms))


class LoadPairs:
    def __init__(self, job: Job) -> None:
        self._job, target = job, open_certified(job)
        settings = self._settings = job.settings("serving", TrafficSettings)
        self._audit = Audit(target, lambda: open_reference(job))
        name = settings.arm or Ranking(job).best(POOLED)
        arm = next((arm for arm in free_arms(job, target) if arm.id == name), None)
        if arm is None:
            raise ConfigError(f"serving.arm={name} needs n-grams, and there is no text for them")
        self._sampling = sampling_of(job.settings("decoding", DecodingSettings))
        # Without drafts there is nothing to be lenient with, so that side is always exact.
        sides = [(ORDINARY, replace(self._sampling, lenience=0.0)), (arm, self._sampling)]
        self._replay = [
            LoadReplay(own.backend(target), sampling, settings.max_batch, settings.max_queue)
            for own, sampling in sides
        ]
        test = prompts_of(job, "test")
        self._mixes = [self._mix(group) for group in by_document(test, settings.repeats)]
        table, prefills = CostModel.frozen(job).table, job.upstream("cost_table").frame("prefills")
        capacity = capacity_per_s(self._mix(test), table, prefills, settings.max_batch)
        self._setup = Setup(name, capacity)

    def run(self) -> None:
        settings = self._settings
        warm = replace(
            self._mix(prompts_of(self._job, "tune")), output_tokens=[WARM_UP_TOKENS], cancel_share=0
        )
        for replay in self._replay:
            replay.run(closed_loop(warm, settings.max_batch, settings.max_batch, seed=0))
        loads = [
            *(Load("closed_loop", count) for count in sorted(set(settings.clients))),
            *(Load("poisson", share) for share in sorted(set(settings.loads))),
            *([Load("timestamps", 1)] if self._job.has_input("timestamps") else []),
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
        named = {prompt.prompt_id: prompt.tokens for prompt in prompts}
        return Mix(named, self._settings.output_tokens, self._settings.cancel_share)

    def _schedule(self, load: Load, repeat: int) -> list[Arrival]:
        seed = random.Random(f"{self._job.settings('seed', int)} {repeat}").getrandbits(63)
        mix, count = self._mixes[repeat % len(self._mixes)], self._settings.requests
        if load.arrivals == "timestamps":
            return timestamps(mix, Path(self._job.input("timestamps")), seed)
        if load.arrivals == "poisson":
            return poisson(mix, count, load.level * self._setup.capacity_per_s, seed)
        return closed_loop(mix, count, int(load.level), seed)

    def _pair(self, load: Load, repeat: int, turn: int) -> Rows:
        rows: dict[Table, list[Any]] = {table: [] for table in TABLES}
        schedule, replays = self._schedule(load, repeat), dict[bool, Replay]()
        side = {on: Pairing(repeat, on, repeat % len(self._mixes)) for on in (False, True)}
        for place, on in enumerate(counterbalanced([False, True], turn % 2)):
            restart_peak()
            with watch_contention() as others:
                replays[on] = replay = self._replay[on].run(schedule)
            cores = others.other_cores + others.stolen_cores
            window = Window(place, replay.wall_ms, replay.busy_ms, stretch_peak_bytes(), cores)
            rows[REPLAYS].append((load, side[on], window))
            rows[BURSTS] += [(load, side[on], burst) for burst in replay.bursts]
        for index, asked in enumerate(schedule):
            outputs = {on: r.delivered(index) for on, r in replays.items() if index in r.results}
            found, number = Finding("unpaired", "none"), Numbered(index)
            if len(outputs) == 2:
                query = asked.query(self._sampling)
                found = self._audit.check(query, outputs[True], outputs[False], "ordinary")
            if found.mismatch:
                rows[MISMATCHES].append((load, side[True], number, found.mismatch))
            for on, replay in replays.items():
                checked = Checked(found.identity, found.check, loops(outputs.get(on, [])))
                rows[OUTCOMES].append((load, side[on], replay.requests[index], checked))
                if on in outputs:
                    rows[OUTPUTS].append((load, side[on], number, Tokens(outputs[on])))
                    rows[ROUNDS] += [
                        (load, side[on], number, r) for r in replay.results[index].rounds
                    ]
        return rows


def pair_findings(evidence: Evidence) -> Findings:
    outcomes, (setup,) = evidence.frame("served"), evidence.rows("setup", Setup)
    pairs = outcomes[outcomes["speculation"] & (outcomes["identity"] != "unpaired")]
    decoding = evidence.settings("decoding", DecodingSettings)
    summary = exactness(pairs.assign(arm=setup.arm), decoding)
    if pairs.empty:
        reason = outcomes.loc[outcomes["status"].isin(["failed", "dropped"]), "reason"].iloc[0]
        summary["claim"] = f"no request was served on both sides: {reason}"
    verdict: Any = "failed" if summary["mismatches"] or pairs.empty else "passed"
    return Findings(verdict, summary["claim"], summary | {"pairs": len(pairs)})
