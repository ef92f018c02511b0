"""One schedule with speculation off and on, and the rows that it leaves."""

import itertools
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from draftgate.backends.protocol import Sampling
from draftgate.decoding.trace import Round
from draftgate.evidence.faults import note_fault
from draftgate.evidence.job import Rows
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.host.contention import watch_contention
from draftgate.host.memory import restart_peak, stretch_peak_bytes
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


@dataclass(frozen=True, slots=True)
class Pair:
    load: Load
    repeat: int
    group: int
    turn: int
    schedule: Sequence[Arrival]
    max_batch: int
    max_queue: int = 0


def schedule_seed(seed: int, repeat: int) -> int:
    return random.Random(f"{seed} {repeat}").getrandbits(63)


def replay_pairs(subject: Subject, arm: str, pairs: Sequence[Pair]) -> None:
    job, asked = subject.job, subject.job.settings(OnSubject)
    # Without drafts there is nothing to be lenient with, so that side is always exact.
    sampling = sampling_of(asked.decoding)
    sides = {ORDINARY: replace(sampling, lenience=0.0), arm: sampling}
    if pairs and asked.warmups is not None:
        tune, batch = prompts_of(job, "tune"), max(pair.max_batch for pair in pairs)
        warm = replace(mix_of(tune, asked.decoding, [WARM_UP_TOKENS]), budgets={})
        for name, own in sides.items():
            subject.replay(name, closed_loop(warm, batch, batch, seed=0), own, batch, 0)
    turns = [[*pairs]] if subject.spares_starts else [[pair] for pair in pairs]
    job.in_shards(TABLES, turns, lambda turn: _replayed(subject, sides, turn))


def _replayed(subject: Subject, sides: Mapping[str, Sampling], turn: Sequence[Pair]) -> Rows:
    """One side has all these schedules before the other. The audit comes last."""
    rows: dict[Table, list[Any]] = {table: [] for table in TABLES}
    arms = [*sides]
    pairs = [
        (pair, dict[bool, Replay]())
        for pair in turn
        if not any(subject.senders(arms, arrival.prompt) for arrival in pair.schedule)
    ]
    if not pairs:
        return rows
    order = counterbalanced([False, True], 1 if subject.spares_starts else turn[0].turn % 2)
    with subject.turn(arms, load=True):
        for (place, on), (pair, replays) in itertools.product(enumerate(order), pairs):
            restart_peak()
            with watch_contention() as others:
                replays[on] = replay = subject.replay(
                    arms[on], pair.schedule, sides[arms[on]], pair.max_batch, pair.max_queue
                )
            cores = others.other_cores + others.stolen_cores if subject.is_local(arms) else 0.0
            window = Window(place, replay.wall_ms, replay.busy_ms, stretch_peak_bytes(), cores)
            side = Pairing(pair.repeat, on, pair.group)
            rows[REPLAYS].append((pair.load, side, window))
            rows[BURSTS] += [(pair.load, side, burst) for burst in replay.bursts]
    for pair, replays in pairs:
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
    for index, asked in enumerate(pair.schedule):
        results = {on: own.delivered(index) for on, own in replays.items() if index in own.results}
        ruling, number = Ruling("unpaired", check="none"), Numbered(index)
        query = asked.query(sides[arms[1]])
        if len(results) == 2:
            ruling = subject.judge(arms[1], query, results[True], results[False])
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
