"""Replay each schedule with speculation off and on, and check that greedy outputs agree."""

import functools
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from draftgate.decoding.options import Options
from draftgate.decoding.trace import Round
from draftgate.errors import ConfigError, EvidenceError
from draftgate.evidence.names import POOLED
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.measure import arrivals
from draftgate.measure.contention import watch_contention
from draftgate.measure.identity import Mismatch, compare
from draftgate.measure.memory import restart_peak, stretch_peak_bytes
from draftgate.measure.schedules import Schedules, capacity_per_s
from draftgate.measure.served import Burst, Load, Served
from draftgate.measure.serving import Replay, serve
from draftgate.measure.timing import counterbalanced
from draftgate.settings.decoding import DecodingSettings
from draftgate.settings.serving import TrafficSettings
from draftgate.stages.job import Job, Rows
from draftgate.stages.parts.arms import free_arms
from draftgate.stages.parts.costs import cost_model
from draftgate.stages.parts.engine import certified_modes, open_certified, open_reference
from draftgate.stages.parts.finalists import Ranking
from draftgate.stages.parts.prompts import prompts_of
from draftgate.workloads.text import loops


@dataclass(frozen=True, slots=True)
class Setup:
    arm: str
    capacity_per_s: float  # What a Poisson load is a share of.


@dataclass(frozen=True, slots=True)
class Side:
    repeat: int
    speculation: bool


@dataclass(frozen=True, slots=True)
class Window:
    place: int  # In the order of its pair.
    wall_ms: float
    busy_ms: float
    peak_memory_bytes: int  # Of the process.
    other_cores: float


@dataclass(frozen=True, slots=True)
class Checked:
    # Against the other side. unpaired: the request failed or was dropped on one of them.
    identity: Literal["identical", "near_tie", "mismatch", "sampled", "unpaired"]
    loops: bool


@dataclass(frozen=True, slots=True)
class Of:
    request: int


@dataclass(frozen=True, slots=True)
class Tokens:
    tokens: list[int]


SETUP = Table("setup", Setup)
REPLAYS = Table("replays", (Load, Side, Window))
SERVED = Table("served", (Load, Side, Served, Checked))
BURSTS = Table("bursts", (Load, Side, Burst))
ROUNDS = Table("rounds", (Load, Side, Of, Round))
OUTPUTS = Table("outputs", (Load, Side, Of, Tokens), private=True)
MISMATCHES = Table("mismatches", (Load, Side, Of, Mismatch), private=True)
TABLES = [REPLAYS, SERVED, BURSTS, ROUNDS, OUTPUTS, MISMATCHES]


def measure(job: Job) -> None:
    settings = job.settings("serving", TrafficSettings)
    if settings.max_batch > 1 and "batch" not in certified_modes(job):
        raise EvidenceError(
            "verifier_gate did not certify batches on this target; set serving.max_batch=1"
        )
    pairs = _Pairs(job, settings)
    job.write(SETUP, [pairs.setup])
    # Each repeat visits every load, so that a drift of the machine is not read as one of load.
    turns = [(repeat, at) for repeat in range(settings.repeats) for at in range(len(pairs.loads))]
    job.in_shards(TABLES, turns, lambda turn: pairs.shard(*turn))


class _Pairs:
    def __init__(self, job: Job, settings: TrafficSettings) -> None:
        self._job, self._target = job, open_certified(job)
        self._serve = functools.partial(
            serve, self._target, max_batch=settings.max_batch, max_queue=settings.max_queue
        )
        name = settings.arm or Ranking(job).best(POOLED)
        arm = next((arm for arm in free_arms(job, self._target) if arm.id == name), None)
        if arm is None:
            raise ConfigError(f"serving.arm={name} needs n-grams, and there is no text for them")
        off = Options(**job.settings("decoding", DecodingSettings).model_dump())
        # Without drafts there is nothing to be lenient with, so that side is always exact.
        self._options = {
            False: replace(off, lenience=0.0),
            True: replace(off, drafter=arm.drafter, max_draft=arm.cap),
        }

        mix = arrivals.Mix(self._prompts("test"), settings.output_tokens, settings.cancel_share)
        prefills = job.upstream("cost_table").frame("prefills")
        capacity = capacity_per_s(mix, cost_model(job).table, prefills, settings.max_batch)
        times = Path(job.input("timestamps")) if job.has_input("timestamps") else None
        self._schedules = Schedules(mix, settings.requests, capacity, times)
        self.loads = self._schedules.loads(settings.clients, settings.loads)
        self.setup = Setup(name, capacity)

        warm = arrivals.Mix(self._prompts("tune"), [min(settings.output_tokens)])
        full = arrivals.closed_loop(warm, settings.max_batch, settings.max_batch, seed=0)
        for options in self._options.values():
            self._serve(full, replace(options, seed=0))

    def _prompts(self, split: str) -> dict[str, list[int]]:
        return {prompt.prompt_id: prompt.tokens for prompt in prompts_of(self._job, split)}

    def shard(self, repeat: int, at: int) -> Rows:
        seed = random.Random(f"{self._job.settings('seed', int)} {repeat}").getrandbits(63)
        load, rows = self.loads[at], dict[Table, list[Any]]({table: [] for table in TABLES})
        schedule, replays = self._schedules.of(load, seed), dict[bool, Replay]()
        for place, on in enumerate(counterbalanced([False, True], (repeat + at) % 2)):
            restart_peak()
            with watch_contention() as others:
                replays[on] = replay = self._serve(schedule, replace(self._options[on], seed=seed))
            cores = others.other_cores + others.stolen_cores
            window = Window(place, replay.wall_ms, replay.busy_ms, stretch_peak_bytes(), cores)
            rows[REPLAYS].append((load, Side(repeat, on), window))

        reference = functools.cache(lambda: open_reference(self._job))  # Only if outputs differ.
        for index, asked in enumerate(schedule):
            outputs = {on: r.delivered(index) for on, r in replays.items() if index in r.results}
            identity, mismatch = self._compare(asked, outputs, reference)
            if mismatch:
                rows[MISMATCHES].append((load, Side(repeat, True), Of(index), mismatch))
            for on, replay in replays.items():
                key, checked = (
                    (load, Side(repeat, on)),
                    Checked(identity, loops(outputs.get(on, []))),
                )
                rows[SERVED].append((*key, replay.requests[index], checked))
                if on in outputs:
                    rows[OUTPUTS].append((*key, Of(index), Tokens(outputs[on])))
                    rows[ROUNDS] += [(*key, Of(index), one) for one in replay.results[index].rounds]
        for on, replay in replays.items():
            rows[BURSTS] += [(load, Side(repeat, on), burst) for burst in replay.bursts]
        return rows

    def _compare(
        self, asked: arrivals.Job, outputs: dict[bool, list[int]], reference: Callable[[], Any]
    ) -> tuple[Any, Mismatch | None]:
        if len(outputs) < 2:
            return "unpaired", None
        if self._options[True].temperature:
            return "sampled", None
        if outputs[False] == outputs[True]:
            return "identical", None
        model, pair = (reference(), self._target.tokenizer), (outputs[False], outputs[True])
        mismatch = compare(*model, asked.prompt, *pair, asked.max_new_tokens)
        return "near_tie" if mismatch and mismatch.near_tie else "mismatch", mismatch


def derive(evidence: Evidence) -> Findings:
    served, decoding = evidence.frame("served"), evidence.settings("decoding", DecodingSettings)
    counts = Counter(served.loc[served["speculation"], "identity"])
    pairs = counts.total() - counts["unpaired"]
    if not pairs:
        reason = served.loc[served["status"].isin(["failed", "dropped"]), "reason"].iloc[0]
        claim = f"no request was served on both sides: {reason}"
    elif counts["mismatch"]:
        first = served.loc[served["identity"] == "mismatch", "prompt_id"].iloc[0]
        claim = (
            f"speculation changed {counts['mismatch']} of {pairs} outputs, first on {first}; "
            f"see {MISMATCHES.file}"
        )
    elif counts["near_tie"]:
        claim = f"{counts['near_tie']} of {pairs} outputs leave ordinary decoding at a near tie"
    elif decoding.lenience:
        claim = "APPROXIMATE: lenient outputs only approximate the target's law"
    elif decoding.temperature:
        claim = "both sides follow the target's law; tokens were not compared"
    else:
        claim = f"all {pairs} outputs are token-identical with speculation off and on"
    summary = {
        "policy": decoding.policy,
        "claim": claim,
        "pairs": pairs,
        "near_ties": counts["near_tie"],
        "mismatches": counts["mismatch"],
    }
    return Findings("failed" if counts["mismatch"] or not pairs else "passed", claim, summary)
