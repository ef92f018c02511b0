"""What a study is about: our engine, a server, or a class of your own.

A subject owns its arms, their lifetime and its judge of outputs. The jobs that follow the choice
of an arm know nothing else of it. One arm is named `ordinary`, and does not speculate.
"""

import contextlib
import gc
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pkgutil import resolve_name
from typing import Self, cast

from draftgate.backends.protocol import Backend, ConcurrentBackend, Query, Sampling
from draftgate.decoding.trace import Result
from draftgate.errors import ConfigError
from draftgate.evidence.job import Job, Skip
from draftgate.evidence.view import Evidence
from draftgate.host.contention import Contention, GpuNeighbours
from draftgate.measure.arrivals import Arrival
from draftgate.measure.load_replay import LoadReplay, Replay
from draftgate.measure.ruling import SAMPLED, Mismatch, Ruling, shared_length
from draftgate.measure.timer import Call
from draftgate.settings.server import ORDINARY
from draftgate.study.prompts import Encoded, prompts_of
from draftgate.study.records import AfterChoice, OnSubject
from draftgate.study.verdicts import Choice

Prompts = Iterable[Sequence[int]]


class Memory(Enum):
    """What arms may keep of a request, in a cache or in a drafter."""

    NONE = auto()
    UNTIL_ASKED_AGAIN = auto()  # `backend` gives one that has forgotten the prompts it is told of.
    LASTING = auto()


@dataclass(frozen=True, slots=True)
class Details:
    """What a subject may know of an answer, beyond its `Result`."""

    in_thought: bool = False
    prompt_tokens: int | None = None  # If it counts them itself.
    prompt_units: Sequence[int] = ()  # If its output has no tokens: see `Result.units`.
    memory_bytes: int | None = None  # If the arm is another process.
    server_ms: float | None = None
    tries: int = 1
    bursts: Sequence[tuple[float, int]] = ()  # When tokens came, if there are no rounds to show it.


class Subject(ABC):
    """A context, made anew for each job. Only `arms` and `backend` have no default."""

    warming_clients = 1  # At once. A server may keep a prompt cache for each.

    def __init__(self, job: Job) -> None:
        self.job, self._neighbours = job, GpuNeighbours()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        return None

    @abstractmethod
    def arms(self) -> list[str]:
        """The names of those that speculate."""

    @abstractmethod
    def backend(self, arm: str, prompts: Prompts = ()) -> Backend:
        """Ready to be timed on these prompts."""

    def judge(self, arm: str, query: Query, actual: Result, expected: Result) -> Ruling:
        """By default nothing is known to be rounding, so any difference is a fault."""
        if query.sampling.temperature:
            return SAMPLED
        if actual.tokens == expected.tokens:
            return Ruling("identical")
        at = shared_length(actual.tokens, expected.tokens)
        wanted, got = (next(iter(side.tokens[at:]), None) for side in (expected, actual))
        return Ruling.broken(Mismatch(at, wanted, got, None, False), f"token {at + 1} differs")

    def screen(self, arm: str, query: Query, actual: Result, expected: Result) -> Ruling:
        """In place of `judge`, when there is no time for more than the two answers show."""
        return Ruling("unpaired", check="none")

    def audit(
        self, arm: str, query: Query, actual: Result, others: Mapping[str, Result], *, closely: bool
    ) -> Ruling:
        """Of a timed output, among each arm's first. `closely` allows a dearer reference."""
        ruling = self.judge(arm, query, actual, others[ORDINARY])
        return replace(ruling, check="none") if actual is others[ORDINARY] else ruling

    def blocks(self, prompts: Sequence[Encoded]) -> Iterable[Sequence[Encoded]]:
        """One arm answers a whole block before the next does."""
        return ([prompt] for prompt in prompts)

    @property
    def spares_starts(self) -> bool:
        """Its arms cannot be up together, and it is to switch between them as seldom as is fair."""
        return False

    def expected_s(self, pairs: int, *, loaded: bool = False) -> float:
        """For a job that times so many requests on each of two arms. 0 if that is not known."""
        return 0.0

    def turn(self, arms: Sequence[str], *, load: bool) -> contextlib.AbstractContextManager[None]:
        """Around all that these arms do with one block, or with one schedule of a `load`."""
        return contextlib.nullcontext()

    def evened(self, calls: dict[str, list[Call]]) -> dict[str, list[Call]]:
        """One turn's calls, without what an arm gained by coming after another."""
        return calls

    def details(self, arm: str, prompt: Encoded, result: Result) -> Details:
        return Details()

    def outside_cpu_s(self) -> float:
        """What its arms have spent so far in processes that do not descend from this one."""
        return 0.0

    def spoiling_cores(self, arms: Sequence[str], others: Contention) -> float:
        """The other work that counts against these arms' timings, which have just ended."""
        return others.other_cores + others.stolen_cores + self._neighbours.load()

    def memory(self, arms: Sequence[str]) -> Memory:
        return Memory.NONE

    def can_retime(self, arms: Sequence[str]) -> bool:
        """A request that is sent again would not find its own earlier copy."""
        return self.memory(arms) is not Memory.LASTING

    def senders(self, arms: Sequence[str], prompt: Sequence[int]) -> set[str]:
        """Who has put this prompt in their lasting memory: `this` job, or an `earlier` one."""
        return set()

    def known_prompts(self, arms: Sequence[str]) -> Prompts:
        """Those that a gate or a warm-up has left in their memory."""
        return ()

    def load_prompts(self, arms: Sequence[str]) -> list[Encoded]:
        return prompts_of(self.job, "test")

    def spare_prompts(self) -> list[Encoded]:
        """Held out like those, for loads that take more."""
        return []

    def replay(
        self, arm: str, schedule: Sequence[Arrival], sampling: Sampling, batch: int, queue: int
    ) -> Replay:
        backend = self.backend(arm, [arrival.prompt for arrival in schedule])
        if not hasattr(backend, "submit"):
            raise Skip("this subject takes one request at a time")
        return LoadReplay(cast(ConcurrentBackend, backend), sampling, batch, queue).run(schedule)


def open_subject(job: Job) -> Subject:
    kind = resolve_name(name := job.settings(OnSubject).subject)
    if not (isinstance(kind, type) and issubclass(kind, Subject)):
        raise ConfigError(f"subject: {name} is no subclass of {__name__}.Subject")
    gc.freeze()  # Scanning the objects of its libraries would stall timed rounds.
    return kind(job)


def choice_of(evidence: Evidence) -> Choice:
    return evidence.summary_of(Choice, evidence.settings(AfterChoice).chosen_by)
