"""One schedule with speculation off and on, and the rows that it leaves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from draftgate.decoding.trace import Round
from draftgate.evidence.job import Rows
from draftgate.evidence.tables import Table
from draftgate.host.contention import watch_contention
from draftgate.host.memory import restart_peak, stretch_peak_bytes
from draftgate.measure.arrivals import Arrival
from draftgate.measure.load_replay import Replay
from draftgate.measure.ruling import Check, Finding, Identity, Mismatch
from draftgate.measure.timer import counterbalanced
from draftgate.stats.load_rows import Burst, Load, Outcome
from draftgate.study.timed_rows import Tokens, to_microseconds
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


REPLAYS = Table("replays", (Load, Pairing, Window))
OUTCOMES = Table("served", (Load, Pairing, Outcome, Checked))
BURSTS = Table("bursts", (Load, Pairing, Burst))
ROUNDS = Table("rounds", (Load, Pairing, Numbered, Round))
OUTPUTS = Table("outputs", (Load, Pairing, Numbered, Tokens), private=True)
MISMATCHES = Table("mismatches", (Load, Pairing, Numbered, Mismatch), private=True)
TABLES = [REPLAYS, OUTCOMES, BURSTS, ROUNDS, OUTPUTS, MISMATCHES]


@dataclass(frozen=True, slots=True)
class Pair:
    load: Load
    repeat: int
    group: int
    turn: int
    schedule: Sequence[Arrival]


def replay_pair(
    pair: Pair,
    replay_on: Callable[[bool, Sequence[Arrival]], Replay],
    check: Callable[[Arrival, int, dict[bool, Replay]], Finding],
    *,
    watched: bool = True,
) -> Rows:
    """`check` audits a request that both sides served. Others' work counts only if `watched`."""
    rows: dict[Table, list[Any]] = {table: [] for table in TABLES}
    load, replays = pair.load, dict[bool, Replay]()
    side = {on: Pairing(pair.repeat, on, pair.group) for on in (False, True)}
    for place, on in enumerate(counterbalanced([False, True], pair.turn % 2)):
        restart_peak()
        with watch_contention() as others:
            replays[on] = replay = replay_on(on, pair.schedule)
        cores = (others.other_cores + others.stolen_cores) * watched
        window = Window(place, replay.wall_ms, replay.busy_ms, stretch_peak_bytes(), cores)
        rows[REPLAYS].append((load, side[on], window))
        rows[BURSTS] += [(load, side[on], burst) for burst in replay.bursts]
    for index, asked in enumerate(pair.schedule):
        outputs = {on: r.delivered(index) for on, r in replays.items() if index in r.results}
        found = check(asked, index, replays) if len(outputs) == 2 else Finding("unpaired", "none")
        number = Numbered(index)
        if found.mismatch:
            rows[MISMATCHES].append((load, side[True], number, found.mismatch))
        for on, replay in replays.items():
            checked = Checked(found.identity, found.check, loops(outputs.get(on, [])))
            rows[OUTCOMES].append((load, side[on], replay.requests[index], checked))
            if on in outputs:
                rows[OUTPUTS].append((load, side[on], number, Tokens(outputs[on])))
                rounds = map(to_microseconds, replay.results[index].rounds)
                rows[ROUNDS] += [(load, side[on], number, one) for one in rounds]
    return rows
