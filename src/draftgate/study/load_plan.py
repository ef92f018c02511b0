"""The loads that follow from a log and from earlier replays, each as large as the time allows."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from time import monotonic

import pandas as pd

from draftgate.evidence.tables import Table
from draftgate.measure.arrivals import closed_loop, timestamps
from draftgate.measure.logged_load import LEAST_ARRIVALS, LoggedLoad
from draftgate.measure.typical_poisson import typical_times_ms
from draftgate.settings.server import ORDINARY
from draftgate.stats.capacity import one_client, saturated, within
from draftgate.stats.load_rows import Load, Rate
from draftgate.study.clock import seconds_left
from draftgate.study.deck import apart, dealt, under_way
from draftgate.study.load_pairs import Pair, SoFar, schedule_seed
from draftgate.study.prompts import in_mix, mix_of
from draftgate.study.records import LoadJob, Requests, Workload
from draftgate.study.subject import Memory, Subject
from draftgate.study.timer import unrepeated

LEAST_IN_A_SCHEDULE, LEAST_STRETCHES = 6, 2
_MOST_IN_A_SCHEDULE, _MOST_CLIENTS = 768, 512  # Each open request takes a file descriptor.
_WAVES = 4  # Requests a client; and a stretch has twice so many for each one that is in flight.
_STRETCHES = 8
_PAIR = 2.3  # Both sides and the audit, in the time of one side.
_OF_SATURATED = (0.6, 0.85, 0.3)  # Poisson loads. The first stands in for a log without times.
_LEAST_ROUNDS, _MOST_ROUNDS = 7, 16  # Of the search for the rate that keeps `decision.slo`.
_CLOSE_ENOUGH = 1.15  # An interval's high end over its low one.
_RATES_A_DOUBLING = 16


@dataclass(frozen=True, slots=True)
class LoggedRates:
    """For one replica, in requests a second."""

    mean_per_s: float
    peak_per_s: float


RATES = Table("logged_rates", LoggedRates)


def has_arrivals(workload: Workload, replicas: int) -> bool:
    return workload.arrivals >= LEAST_ARRIVALS * replicas


class LoadPlan:
    def __init__(self, subject: Subject, arms: Sequence[str], so_far: SoFar) -> None:
        self._subject, self._job, self._so_far = subject, (job := subject.job), so_far
        self._asked, self._began = job.settings(LoadJob), monotonic()
        self._seconds, self._numbers = seconds_left(job), itertools.count(self._asked.schedules)
        memory = subject.memory(arms)
        # Only a server that is started anew, or remembers nothing, may get a prompt again.
        self._reuses = memory is Memory.NONE or not (
            memory is Memory.LASTING or subject.spares_starts
        )
        every = [*subject.spare_prompts(), *subject.load_prompts(arms)]
        self._pool = in_mix(job, unrepeated(subject, arms, every))
        self._deck = dealt(self._pool, 0)
        self.used: set[str] = set()
        self._timed = timed = job.upstream(self._asked.timed_by).frame("requests")
        self._request_s = timed.loc[timed["arm"] == ORDINARY, "total_ms"].mean() / 1e3
        self._log = None
        if has_arrivals(job.summary_of(Workload), self._asked.replicas):
            times_ms = job.upstream(Workload.JOB).frame("arrivals")["at_ms"].to_numpy()
            self._log = LoggedLoad(times_ms, self._asked.replicas, job.settings(Requests).seed)
        job.write(
            RATES, [LoggedRates(log.mean_per_s, log.peak_per_s) for log in [self._log] if log]
        )

    @property
    def seconds_left(self) -> float:
        """Where the sides take turns, the second is still to have all that the first has had."""
        spent_s = monotonic() - self._began + sum(one.seconds for one in self._job.earlier_shards)
        owed_s = self._subject.expected_s(1, loaded=True) + _PAIR * self._so_far.busy_s
        return self._seconds - max(spent_s, owed_s)

    def of_the_log(self, share: float) -> Iterator[Pair]:
        """Its peak, and stretches that stand for all of it, in that share of the time left."""
        if not (log := self._log):
            return
        most, until_s = self._asked.load_requests, self._until(share)
        affordable = self._affordable(until_s, log.mean_per_s)
        if not self._reuses:
            affordable = min(affordable, len(self._deck) // 2)
        wanted = max(most // _STRETCHES, 2 * _WAVES * log.peak_per_s * self._request_s)
        count = int(min(wanted, affordable // (1 + _STRETCHES // 2), len(log) // 2, self._most))
        count = max(count, LEAST_IN_A_SCHEDULE)
        stretches = min(max(_STRETCHES // 2, most // count), affordable // count - 1)
        yield from self._open(Load("peak", 1), log.peak(count))
        for at, times_ms in enumerate(log.stretches(count, max(LEAST_STRETCHES, stretches))):
            if at < LEAST_STRETCHES or self.seconds_left > until_s:
                yield from self._open(Load("timestamps", 1), times_ms)

    def until_saturated(self, share: float) -> Iterator[Pair]:
        """Twice the clients each time, and then more of the last."""
        closed = self._so_far.served.query("arrivals == 'closed_loop'")
        clients, until_s, sent = int(max(closed["level"], default=1)), self._until(share), 0
        while rates := self._saturated():
            rising = any(rate.at_least for rate in rates)
            clients, sent = (2 * clients, 0) if rising else (clients, sent)
            wanted = max(_WAVES * clients, 0 if rising else self._asked.load_requests // 4)
            count = min(wanted, self._most, self._affordable(until_s, math.inf))
            if (
                count < 2 * clients
                or clients > _MOST_CLIENTS
                or 2 * sent >= self._asked.load_requests
            ):
                return
            yield from self._pair(Load("saturation", clients), count)
            sent += count

    def at_random(self) -> Iterator[Pair]:
        """Poisson arrivals: a few shares of the saturated rate, or a search for the capacity."""
        if not (rates := self._saturated()):
            return
        asked, first = self._asked, _OF_SATURATED[0] * rates[0].value
        wanted = max(asked.load_requests // 2, 2 * _WAVES * rates[-1].value * self._request_s)
        affordable = self._affordable(0, first) // (
            _LEAST_ROUNDS if asked.slo else len(_OF_SATURATED)
        )
        count = int(max(LEAST_IN_A_SCHEDULE, min(wanted, affordable, self._most)))
        yield from self._poisson(first, count, rates, needed=bool(asked.slo or not self._log))
        for share in () if asked.slo else _OF_SATURATED[1:]:
            yield from self._poisson(share * rates[0].value, count, rates)
        for turn in range(_MOST_ROUNDS if asked.slo else 0):
            sides = zip(self._sides(), rates, strict=True)
            found = ((within(*side, asked.slo, most, 0.95), most) for side, most in sides)
            still = [
                (one.value, most)
                for one, most in found
                if one and one.value and one.high > _CLOSE_ENOUGH * one.low
            ]
            if not still:
                return
            per_s, most = still[turn % len(still)]
            # Alone, the first side has to try lower rates for the second too.
            lower = (1, 0.8, 1, 0.6)[turn % 4] if len(rates) == 1 else 1
            yield from self._poisson(lower * per_s, count, [most])

    def _poisson(
        self, per_s: float, count: int, of: Sequence[Rate], *, needed: bool = False
    ) -> Iterator[Pair]:
        per_s = 2 ** (round(_RATES_A_DOUBLING * math.log2(per_s)) / _RATES_A_DOUBLING)
        if needed or self._affordable(0, per_s) >= count:
            seed = self._job.settings(Requests).seed, len(self._so_far.served)
            times_ms = typical_times_ms(count, per_s, [rate.value for rate in of], seed)
            yield from self._open(Load("rate", per_s), times_ms)

    def _open(self, load: Load, times_ms: Sequence[float]) -> Iterator[Pair]:
        return self._pair(load, len(times_ms), times_ms)

    def _pair(self, load: Load, count: int, times_ms: Sequence[float] = ()) -> Iterator[Pair]:
        """None if too few prompts are left."""
        asked, number = self._job.settings(Requests), next(self._numbers)
        if len(self._deck) < count and self._reuses:
            self._deck = dealt(self._pool, number)
        if not self.used:
            self._deck = under_way(self._deck, count)
        prompts = apart(self._deck, count)
        if len(prompts) < count:
            return
        self.used |= {prompt.prompt_id for prompt in prompts}
        mix = mix_of(prompts, asked.decoding, [asked.decoding.max_new_tokens])
        seed, clients = schedule_seed(asked.seed, number), count if times_ms else int(load.level)
        schedule = (
            timestamps(mix, times_ms, seed) if times_ms else closed_loop(mix, count, clients, seed)
        )
        self._job.say(f"replays {count} requests on each side: {load.name}")
        pair = Pair(load, number, number, number, schedule, clients, spot_check=True)
        self.take_out([pair])
        yield pair

    def take_out(self, pairs: Sequence[Pair]) -> None:
        """The prompts of these are not dealt again until the next deck."""
        sent = {arrival.prompt_id for pair in pairs for arrival in pair.schedule}
        self._deck = [prompt for prompt in self._deck if prompt.prompt_id not in sent]

    @property
    def _most(self) -> int:
        return min(_MOST_IN_A_SCHEDULE, len(self._pool if self._reuses else self._deck))

    def _until(self, share: float) -> float:
        """The seconds that are left once that share of them is spent."""
        return (1 - share) * self.seconds_left if math.isfinite(self._seconds) else 0.0

    def _affordable(self, until_s: float, per_s: float) -> int:
        """Requests at that rate. A pause with nothing to do costs no time."""
        rates = self._saturated()
        least_s = 1 / rates[0].value if rates else self._request_s / max(self._asked.clients)
        each_s = _PAIR * max(least_s, min(1 / per_s, self._request_s))
        return int(min((self.seconds_left - until_s) / each_s, 1e9))

    def _sides(self) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        served, bursts = self._so_far.served, self._so_far.bursts
        return (
            (own, bursts[bursts["speculation"] == on]) for on, own in served.groupby("speculation")
        )

    def _saturated(self) -> list[Rate]:
        """The ordinary side's first. Empty unless each side so far has one."""
        rates = [
            saturated(
                own, bursts, one_client(self._timed, speculation=own["speculation"].any()), 0.95
            )
            for own, bursts in self._sides()
        ]
        return [rate for rate in rates if rate] if all(rates) else []
