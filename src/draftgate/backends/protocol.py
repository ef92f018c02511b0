"""The request-level seam. `Target` is the other: it is for an engine that shows its logits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable

from draftgate.decoding.trace import Result
from draftgate.workloads.requests import LoggedRequest

UNLIMITED = 2**31 - 1  # The budget of a request that gives none.


@dataclass(frozen=True, slots=True)
class Sampling:
    temperature: float = 0.0  # 0 is greedy.
    top_k: int | None = None  # These two default to the model's own.
    top_p: float | None = None
    lenience: float = 0.0


@dataclass(frozen=True, slots=True)
class Query:
    prompt: Sequence[int]
    max_new_tokens: int
    sampling: Sampling = Sampling()
    seed: int = 0
    stop: tuple[str, ...] = ()  # The output ends with the token that completes one of these.
    # A server is sent this, and the fields above only describe it.
    request: LoggedRequest | None = None

    @classmethod
    def of(cls, request: LoggedRequest, prompt: Sequence[int] = (), seed: int = 0) -> Self:
        budget = request.budget * request.choices if request.budget else UNLIMITED
        sampling = Sampling(0.0 if request.is_greedy else 1.0)
        return cls(prompt, budget, sampling, seed, request.stops, request)


class Backend(Protocol):
    """One arm of a comparison: a model, and one way of decoding with it."""

    def answer(self, query: Query) -> Result:
        """Run one request alone. Its times count from this call."""


class Reply(Protocol):
    stop_reason: str | None  # None while it runs.

    def cancel(self) -> None: ...

    def result(self) -> Result:
        """Raises what ended the request, if an error did."""


class ConcurrentBackend(Backend, Protocol):
    """A backend that can be put under load."""

    def submit(self, query: Query) -> Reply: ...

    def poll(self) -> Sequence[tuple[Reply, list[int]]]:
        """Let the submitted requests advance, and give the tokens that each has gained."""


@runtime_checkable
class RemoteBackend(ConcurrentBackend, Protocol):
    """It works whether or not it is polled."""

    def poll_within(self, seconds: float) -> Sequence[tuple[Reply, list[int]]]: ...
