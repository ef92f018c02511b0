"""What every dialect shares. A dialect says how to word a request, and how to read the reply."""

import contextlib
import queue
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from draftgate.backends.protocol import Query
from draftgate.backends.servers.connection import Connection, Fault
from draftgate.decoding.trace import Result
from draftgate.errors import ServerError
from draftgate.settings.server import ClientSettings
from draftgate.workloads.chats import REJECTED, NoRequestError
from draftgate.workloads.encode import plain_text
from draftgate.workloads.records import Prompt

UNSEEN = -1  # Stands for a token that the server counted, and did not show.
TOP = 20  # Alternatives that are asked for at a position: the most that vLLM allows by default.
# Left out, these would come from the checkpoint's generation config.
NO_PENALTIES = {
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "frequency_penalty": 0.0,
    "presence_penalty": 0.0,
}
_POLL_S = 0.02
_REJECTIONS = (400, 422, 500)

Scores = dict[int, float]  # Log-probabilities of the likeliest tokens.


@dataclass(frozen=True, slots=True)
class Description:
    """What a server says of itself."""

    build: str
    model: str
    context: int | None  # Tokens that one request may hold.
    details: Any = None  # Whatever else would show that it was changed. Only a hash is kept.


@dataclass(frozen=True, slots=True)
class RequestOptions:
    stream: bool = False
    cached: bool = False  # The server may use its prompt cache.
    scored: bool = False


@dataclass(slots=True)
class Progress:
    """A reply so far. Its counts are the server's own, and None where it gives none."""

    tokens: list[int] = field(default_factory=list)
    text: str = ""
    reason: str | None = None  # eos, length, stop_string or cancelled.
    scores: list[Scores] = field(default_factory=list)  # One for each token; it may be empty.
    prompt_tokens: int | None = None
    drafted: int | None = None
    accepted: int | None = None
    server_ms: float | None = None
    prompt_ms: float | None = None  # The part of it before the first token.
    reused_tokens: int | None = None
    thinking: bool | None = None  # Where the server itself tells thoughts from the answer.


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer(Result):
    """It has no rounds: a client cannot see them."""

    seen: Progress
    bursts: list[tuple[float, int]]  # When tokens arrived, in ms, and how many.
    tries: int

    @property
    def counts(self) -> tuple[int | None, int | None]:
        return self.seen.drafted, self.seen.accepted


class Server(ABC):
    NAME: ClassVar[str]
    SHOWS_IDS: ClassVar[bool] = True
    HEALTH: ClassVar[str] = "/health"
    KEY_VARIABLE: ClassVar[str] = ""  # Where the server itself looks for its API key.
    BUILD_FILES: ClassVar[Sequence[str]] = ()  # Patterns, from the folder of its program.
    PRESETS: ClassVar[Mapping[str, str]] = {}  # The flags of each method that needs no training.

    def __init__(self, connection: Connection, settings: ClientSettings) -> None:
        self.connection, self.settings = connection, settings
        self._arrived: queue.SimpleQueue[tuple[_Pending, list[int] | None]] = queue.SimpleQueue()

    @classmethod
    def draft_flags(cls, model: str) -> str | None:
        """The flags that make `model` its draft model."""
        return None

    @classmethod
    def forgets(cls, command: str) -> bool:
        """Its drafter is known to keep nothing from one request to the next."""
        return False

    @abstractmethod
    def describe(self) -> Description: ...

    @abstractmethod
    def tokens_of(self, prompt: Prompt) -> list[int]:
        """The prompt that the server makes of a request."""

    def text_of(self, tokens: Sequence[int]) -> str:
        return ""

    @abstractmethod
    def request(self, query: Query, options: RequestOptions) -> tuple[str, dict[str, Any]]:
        """The path and the body. Every sampling default is overridden."""

    @abstractmethod
    def read(self, event: Any, progress: Progress) -> None:
        """Add one event of a stream, or a whole reply."""

    def encode(self, prompt: Prompt) -> list[int]:
        def attempt() -> list[int]:
            try:
                return self.tokens_of(prompt)
            except Fault as fault:  # Our own prompts show whether it can encode anything at all.
                if fault.status in _REJECTIONS and prompt.document:
                    cause = f"the server {fault}"
                    raise NoRequestError(REJECTED, cause) from None
                raise

        return self.connection.persist(attempt)[0]

    def decode(self, tokens: Sequence[int]) -> str:
        with contextlib.suppress(Fault, KeyError):  # Not every server can.
            return self.text_of(tokens)
        return ""

    def draft_totals(self) -> tuple[int, int] | None:
        """Tokens drafted and accepted since it started, if its replies don't say."""
        return None

    def scores(self, prefix: Sequence[int], *, cached: bool) -> Scores:
        """For the token that follows `prefix`."""
        answer = self.exchange(Query(prefix, 1), RequestOptions(cached=cached, scored=True))
        return next(iter(answer.seen.scores), {})

    def continuation(self, query: Query) -> Progress:
        """Of a prompt that ends inside an output."""
        return self.exchange(query, RequestOptions(cached=True)).seen

    def answer(self, query: Query) -> Answer:
        return self.counted(query, RequestOptions(stream=True, cached=self.settings.reuse))

    def counted(self, query: Query, options: RequestOptions) -> Answer:
        """An exchange with its draft counts, which hold only if the server does nothing else."""
        before, _ = self.connection.persist(self.draft_totals)
        answer = self.exchange(query, options)
        if before and answer.seen.drafted is None:
            after = self.connection.persist(self.draft_totals)[0] or before
            answer.seen.drafted, answer.seen.accepted = after[0] - before[0], after[1] - before[1]
        return answer

    def exchange(
        self,
        query: Query,
        options: RequestOptions,
        on_tokens: Callable[[list[int]], bool] | None = None,
        retries: int | None = None,
    ) -> Answer:
        """`on_tokens` gets each burst of tokens, and hangs up by giving False."""
        (seen, bursts, total_ms), tries = self.connection.persist(
            lambda: self._try(query, options, on_tokens), retries
        )
        first_ms = bursts[0][0] if bursts else total_ms
        return Answer(
            seen.tokens,
            str(seen.reason),
            [],
            first_ms,
            total_ms,
            seen=seen,
            bursts=bursts,
            tries=tries,
            reused_tokens=seen.reused_tokens,
        )

    def submit(self, query: Query) -> "_Pending":
        """Under load nothing is tried again: a request that is turned away counts as lost."""
        pending, options = _Pending(), RequestOptions(stream=True, cached=self.settings.reuse)

        def on_tokens(tokens: list[int]) -> bool:
            self._arrived.put((pending, tokens))
            return not pending.cancelled

        def run() -> None:
            try:
                pending.outcome = self.exchange(query, options, on_tokens, retries=0)
            except ServerError as error:
                pending.outcome = type(error)(error.cause)
            finally:
                self._arrived.put((pending, None))

        threading.Thread(target=run, daemon=True).start()
        return pending

    def poll(self) -> list[tuple["_Pending", list[int]]]:
        try:
            pending, tokens = self._arrived.get(timeout=_POLL_S)
        except queue.Empty:
            return []
        if tokens is None:
            pending.stop_reason = "ended"
        return [(pending, tokens)] if tokens and not pending.cancelled else []

    def _try(
        self, query: Query, options: RequestOptions, on_tokens: Callable[[list[int]], bool] | None
    ) -> tuple[Progress, list[tuple[float, int]], float]:
        path, body = self.request(query, options)
        progress, bursts, began = Progress(), [], time.perf_counter()
        if not options.stream:
            self.read(self.connection.ask(path, body), progress)
        else:
            with contextlib.closing(self.connection.events(path, body)) as events:
                for event in events:
                    at_ms, before = 1e3 * (time.perf_counter() - began), len(progress.tokens)
                    self.read(event, progress)
                    if fresh := progress.tokens[before:]:
                        bursts.append((at_ms, len(fresh)))
                        if on_tokens and not on_tokens(fresh):
                            progress.reason = "cancelled"
                            break
        if progress.reason is None:
            raise Fault("ended a reply before its output had ended", retryable=True)
        if not (self.SHOWS_IDS or progress.prompt_tokens or progress.reason == "cancelled"):
            raise Fault("reports no `usage`, so its tokens cannot be counted")
        return progress, bursts, 1e3 * (time.perf_counter() - began)


class _Pending:
    def __init__(self) -> None:
        self.stop_reason: str | None = None
        self.cancelled = False
        self.outcome: Answer | ServerError = ServerError("the client failed")

    def cancel(self) -> None:
        self.cancelled = True

    def result(self) -> Answer:
        if isinstance(self.outcome, ServerError):
            raise self.outcome
        return self.outcome


def chat_body(prompt: Prompt) -> dict[str, Any]:
    """The request's part of OpenAI's body. What most requests share comes first."""
    extras = {"tools": prompt.tools, "chat_template_kwargs": prompt.template_arguments}
    return {name: one for name, one in extras.items() if one} | {
        "messages": prompt.messages_in_parts()
    }


def tokenize_body(prompt: Prompt) -> dict[str, Any]:
    """For the `/tokenize` of vLLM and of SGLang."""
    if prompt.rendered:
        return {"prompt": plain_text(prompt)}
    return chat_body(prompt) | {"add_generation_prompt": True}


def cached_tokens(usage: Any) -> int | None:
    return ((usage or {}).get("prompt_tokens_details") or {}).get("cached_tokens")


def seed_of(query: Query) -> int:
    """Within the range that every server takes."""
    return query.seed % 2**31
