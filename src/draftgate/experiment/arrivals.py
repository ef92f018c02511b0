"""A serving schedule: what each request asks for, and when it arrives.

A seed gives the same requests under every kind of arrival and at every load.
"""

import csv
import itertools
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from draftgate.backends.protocol import Query, Sampling
from draftgate.errors import InputError


@dataclass(frozen=True, slots=True)
class Mix:
    """Prompts and output lengths are each dealt in shuffled rounds, so all get an even share."""

    prompts: Mapping[str, Sequence[int]]
    output_tokens: Sequence[int]
    cancel_share: float = 0.0  # These clients hang up somewhere inside their output.


@dataclass(frozen=True, slots=True)
class Arrival:
    prompt_id: str
    prompt: Sequence[int]
    max_new_tokens: int
    cancel_after: int | None  # Tokens.
    arrival_ms: float | None  # None: when a client's last request ends, as in a closed loop.
    seed: int = 0

    def query(self, sampling: Sampling) -> Query:
        return Query(self.prompt, self.max_new_tokens, sampling, self.seed)


def closed_loop(mix: Mix, count: int, clients: int, seed: int) -> list[Arrival]:
    """Each client sends the next request as soon as its last one has ended."""
    return _arrivals(mix, [0.0 if index < clients else None for index in range(count)], seed)


def poisson(mix: Mix, count: int, rate_per_s: float, seed: int) -> list[Arrival]:
    """The first arrives at 0. Another rate stretches the same pattern.

    The process is conditioned on its mean rate, which a short schedule would otherwise miss widely.
    """
    draws = random.Random(f"{seed} arrivals")
    gaps = [draws.expovariate(1) for _ in range(count - 1)]
    span_ms, total = 1e3 * len(gaps) / rate_per_s, sum(gaps)
    gaps_ms = [span_ms * gap / total for gap in gaps]
    return _arrivals(mix, list(itertools.accumulate(gaps_ms, initial=0.0)), seed)


def timestamps(mix: Mix, path: str | Path, seed: int) -> list[Arrival]:
    """One request for each line of the file, the earliest at 0."""
    times_s = sorted(read_timestamps(path))
    return _arrivals(mix, [1e3 * (time_s - times_s[0]) for time_s in times_s], seed)


def read_timestamps(path: str | Path) -> list[float]:
    """Seconds or ISO 8601 times: one a line, or the `timestamp` column of a CSV file."""
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file)
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"the timestamps in {path} cannot be read: {error}") from error
    rows = [(line, row) for line, row in rows if any(row) and not row[0].startswith("#")]
    column = 0
    if rows and "timestamp" in (header := [name.lower() for name in rows[0][1]]):
        column, rows = header.index("timestamp"), rows[1:]
    elif wide := next((line for line, row in rows if len(row) > 1), None):
        raise InputError(f"{path}, line {wide}: several columns need a header with `timestamp`")
    if not rows:
        raise InputError(f"{path} holds no timestamps")
    parsed = [_seconds(row[column] if column < len(row) else "", path, line) for line, row in rows]
    if len({dated for _, dated in parsed}) > 1:
        raise InputError(f"{path} mixes seconds with dates; use one or the other")
    return [seconds for seconds, _ in parsed]


def _seconds(text: str, path: str | Path, line: int) -> tuple[float, bool]:
    """The time, and whether it was written as a date. A date without a zone is in UTC."""
    fault = InputError(f"{path}, line {line}: {text!r} is neither seconds nor an ISO 8601 time")
    try:
        seconds = float(text)
    except ValueError:
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            raise fault from None
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), True
    if not math.isfinite(seconds):
        raise fault
    return seconds, False


def _arrivals(mix: Mix, arrivals_ms: Sequence[float | None], seed: int) -> list[Arrival]:
    count, draws = len(arrivals_ms), random.Random(f"{seed} requests")
    ids = list(mix.prompts)
    names = [ids[index] for index in _dealt(len(ids), count, draws)]
    lengths = [mix.output_tokens[index] for index in _dealt(len(mix.output_tokens), count, draws)]
    leaving = draws.sample(range(count), round(mix.cancel_share * count))
    cancels = {index: draws.randrange(1, lengths[index]) for index in leaving}
    return [
        Arrival(name, mix.prompts[name], length, cancels.get(index), at_ms, draws.getrandbits(63))
        for index, (name, length, at_ms) in enumerate(zip(names, lengths, arrivals_ms, strict=True))
    ]


def _dealt(size: int, count: int, draws: random.Random) -> list[int]:
    rounds = (draws.sample(range(size), size) for _ in range(-(-count // size)))
    return list(itertools.chain.from_iterable(rounds))[:count]
