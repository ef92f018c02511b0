"""One schedule with speculation off and on, and the rows that it leaves."""

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic
from typing import Any

import pandas as pd
import pyarrow as pa

from draftgate.backends.protocol import Sampling
from draftgate.decoding.trace import Round
from draftgate.evidence.faults import note_fault
from draftgate.evidence.job import Rows
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.host.contention import watch_contention
from draftgate.host.memory import restart_peak, stretch_peak_bytes
from draftgate.host.progress import track
from draftgate.measure.arrivals import Arrival, closed_loop
from draftgate.measure.load_replay import Replay
from draftgate.measure.ruling import Check, Identity, Mismatch, Ruling
from draftgate.measure.timer import counterbalanced
from draftgate.settings.server import ORDINARY
from draftgate.stats.leanings import leaning_faults
from draftgate.stats.load_rows import Burst, Load, Outcome
from draftgate.stats.outcomes import Correct
from draftgate.stats.runs import reused_share
from draftgate.study import client_checks
from draftgate.study.audited import audited
from draftgate.study.prompts import mix_of, prompts_of, sampling_of
from draftgate.study.records import OnSubject
from draftgate.study.subject import Subject
from draftgate.study.timed_rows import WARM_UP_TOKENS, Tokens, to_microseconds
from draftgate.study.verdicts import Replayed
from draftgate.workloads.text import loops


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


@dataclass(frozen=True, slots=True)
class Regret:
    nats: float


REPLAYS = Table("replays", (Load, Pairing, Window))
OUTCOMES = Table("served", (Load, Pairing, Outcome, Checked))
BURSTS = Table("bursts", (Load, Pairing, Burst))
ROUNDS = Table("rounds", (Load, Pairing, Numbered, Round))
OUTPUTS = Table("outputs", (Load, Pairing, Numbered, Tokens), private=True)
MISMATCHES = Table("mismatches", (Load, Pairing, Numbered, Mismatch), private=True)
REGRETS = Table("regrets", Regret)
TABLES = [REPLAYS, OUTCOMES, BURSTS, ROUNDS, OUTPUTS, MISMATCHES, REGRETS, *client_checks.TABLES]
_UNCHECKED = Checked("unpaired", "none", loops=False)
_LEAST_AUDIT_S, _AUDIT_SHARE = 2.0, 0.5  # Of the time for which a side was busy.


@dataclass(frozen=True, slots=True)
class Pair:
    load: Load
    repeat: int
    group: int
    turn: int
    schedule: Sequence[Arrival]
    max_batch: int
    max_queue: int = 0
    spot_check: bool = False  # Once their audit has taken its share of time, outputs are screened.


@dataclass(slots=True)
class SoFar:
    """For a plan that depends on its own results. Where arms take turns, it has one side."""

    served: pd.DataFrame = field(default_factory=lambda: OUTCOMES.arrow([]).to_pandas())
    bursts: pd.DataFrame = field(default_factory=lambda: BURSTS.arrow([]).to_pandas())
    busy_s: float = 0.0  # Of one side.

    def update(self, table_of: Callable[[Table], pa.Table]) -> None:
        self.served, self.bursts = table_of(OUTCOMES).to_pandas(), table_of(BURSTS).to_pandas()
        busy_ms = table_of(REPLAYS).to_pandas().groupby("speculation")["busy_ms"].sum()
        self.busy_s = max(busy_ms, default=0.0) / 1e3


def schedule_seed(seed: int, repeat: int) -> int:
    return random.Random(f"{seed} {repeat}").getrandbits(63)


def replay_pairs(
    subject: Subject, arm: str, pairs: Iterable[Pair], so_far: SoFar | None = None
) -> None:
    """With `so_far`, each pair is asked for only when that has the rows of those before it."""
    job, asked = subject.job, subject.job.settings(OnSubject)
    # Without drafts there is nothing to be lenient with, so that side is always exact.
    sampling = sampling_of(asked.decoding)
    sides = {ORDINARY: replace(sampling, lenience=0.0), arm: sampling}
    if so_far is None:
        listed = [*pairs]
        if listed and asked.warmups is not None:
            tune, batch = prompts_of(job, "tune"), max(pair.max_batch for pair in listed)
            warm = replace(mix_of(tune, asked.decoding, [WARM_UP_TOKENS]), budgets={})
            for name, own in sides.items():
                subject.replay(name, closed_loop(warm, batch, batch, seed=0), own, batch, 0)
        pairs = track(listed, job.ingredients.job)
    with job.shards(TABLES) as shards:
        if subject.spares_starts:
            shards.add(partial(_replayed, subject, sides, pairs, 1, so_far))
            return
        for pair in pairs:
            shards.add(partial(_replayed, subject, sides, [pair], pair.turn % 2))
            if so_far:
                so_far.update(shards.so_far)


def _replayed(
    subject: Subject,
    sides: Mapping[str, Sampling],
    pairs: Iterable[Pair],
    turn: int,
    so_far: SoFar | None = None,
) -> Rows:
    """One side has all these schedules before the other. The audit comes last."""
    rows: dict[Table, list[Any]] = {table: [] for table in TABLES}
    arms, done = [*sides], list[tuple[Pair, dict[bool, Replay]]]()
    order, unaudited = counterbalanced([False, True], turn), list[Any]()

    def replayed(pair: Pair, place: int) -> Replay:
        on = order[place]
        restart_peak()
        with watch_contention(subject.outside_cpu_s) as others:
            replay = subject.replay(
                arms[on], pair.schedule, sides[arms[on]], pair.max_batch, pair.max_queue
            )
        cores = subject.spoiling_cores(arms, others)
        window = Window(place, replay.wall_ms, replay.busy_ms, stretch_peak_bytes(), cores)
        side = Pairing(pair.repeat, on, pair.group)
        rows[REPLAYS].append((pair.load, side, window))
        rows[BURSTS] += [(pair.load, side, burst) for burst in replay.bursts]
        unaudited.extend((pair.load, side, row, _UNCHECKED) for row in replay.requests)
        return replay

    with subject.turn(arms, load=True):
        for pair in pairs:
            if not any(subject.senders(arms, arrival.prompt) for arrival in pair.schedule):
                done.append((pair, {order[0]: replayed(pair, 0)}))
            if so_far:
                so_far.update(lambda one: one.arrow(unaudited if one is OUTCOMES else rows[one]))
        for pair, replays in done:
            replays[order[1]] = replayed(pair, 1)
    for pair, replays in done:
        _audit(subject, sides, pair, replays, rows)
    return rows


def _audit(
    subject: Subject,
    sides: Mapping[str, Sampling],
    pair: Pair,
    replays: Mapping[bool, Replay],
    rows: dict[Table, list[Any]],
) -> None:
    arms, load = [*sides], pair.load
    side = {on: Pairing(pair.repeat, on, pair.group) for on in (False, True)}
    until = monotonic() + max(_LEAST_AUDIT_S, _AUDIT_SHARE * replays[False].busy_ms / 1e3)
    for index, asked in enumerate(pair.schedule):
        results = {on: own.delivered(index) for on, own in replays.items() if index in own.results}
        ruling, number = Ruling("unpaired", check="none"), Numbered(index)
        query = asked.query(sides[arms[1]])
        if len(results) == 2:
            judge = subject.screen if pair.spot_check and monotonic() > until else subject.judge
            ruling = judge(arms[1], query, results[True], results[False])
        if ruling.breach:
            note_fault(subject.job, arms[1], f"under load, on {asked.prompt_id}, {ruling.breach}")
        key = client_checks.PairKey(
            arms[1], asked.prompt_id, asked.seed * bool(query.sampling.temperature), True
        )
        client_checks.keep(rows, key, ruling)
        rows[MISMATCHES] += [(load, side[True], number, one) for one in ruling.divergences]
        rows[REGRETS] += [
            Regret(one.margin) for one in ruling.divergences if one.margin is not None
        ]
        for on, replay in replays.items():
            checked = Checked(
                ruling.identity, ruling.check, on in results and loops(results[on].units)
            )
            rows[OUTCOMES].append((load, side[on], replay.requests[index], checked))
        for on, result in results.items():
            rows[OUTPUTS].append((load, side[on], number, Tokens(result.tokens)))
            rows[ROUNDS] += [(load, side[on], number, to_microseconds(r)) for r in result.rounds]


def replayed_findings(evidence: Evidence, arm: str) -> Findings:
    served = evidence.frame("served")
    lost = (served["identity"] == "unpaired") & (served["check"] == "none")
    pairs = served[served["speculation"] & ~lost].assign(arm=arm)
    found = audited(evidence, pairs, reused_share(served))
    compared = evidence.frame(client_checks.COMPARED.name)
    summary = Replayed(**dict(found), pairs=len(pairs))
    if how := found.claim if found.mismatches else leaning_faults(compared).get(arm):
        reason = f"under load, {how}"
        summary = summary.model_copy(update={"correct": Correct.FAULT})
        return Findings("failed", reason, summary, faults={arm: reason})
    if pairs.empty and len(errors := served.loc[served["status"] == "failed", "reason"]):
        return Findings("failed", f"no request was served on both sides: {errors.iloc[0]}", summary)
    return Findings("passed", found.claim, summary)
