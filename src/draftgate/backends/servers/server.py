"""What every dialect shares: logged requests, each on its own route.

A dialect that shows token ids also says how to word a request of ids, and how to read its reply.
"""

import contextlib
import functools
import itertools
import queue
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from draftgate.backends.protocol import Query
from draftgate.backends.servers.answers import CANCELLED, Answer, Progress, Scores
from draftgate.backends.servers.checkpoints import Kind
from draftgate.backends.servers.connection import Connection, Fault
from draftgate.backends.servers.counters import Counters, read_counters
from draftgate.backends.servers.replies import Completion
from draftgate.backends.servers.settings import Setting
from draftgate.backends.servers.streams import UNENDED, Bursts, OnTokens, read_reply
from draftgate.errors import ServerError
from draftgate.settings.server import ClientSettings
from draftgate.workloads.chats import REJECTED, NoRequestError
from draftgate.workloads.encode import plain_text
from draftgate.workloads.records import Prompt
from draftgate.workloads.requests import LoggedRequest, Route

TOP = 20  # Alternatives that are asked for at a position: the most that vLLM allows by default.
# Left out of a request of ids, these would come from the checkpoint's generation config.
NO_PENALTIES = {
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "frequency_penalty": 0.0,
    "presence_penalty": 0.0,
}
_POLL_S = 0.02
_REJECTIONS = (400, 422, 500)
_REFUSALS = (400, 404, 405, 413, 415, 422)
_NO_ROUTE = (404, 405, 501)
_ERRORS = (500, 501)  # These may pass, so only one that comes twice is a refusal.

Sent = tuple[str, dict[str, Any]]  # A path and a body.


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
    scored: bool = False  # For a prompt of ids.
    alternatives: int = 0  # For a logged request: so many log-probabilities at each token.
    ids: bool = False  # For a logged request: its tokens too, if the server can show them.


class Server(ABC):
    NAME: ClassVar[str]
    SHOWS_IDS: ClassVar[bool] = True
    SEED_IS_FREE: ClassVar[bool] = False  # It changes neither the kernels nor the batching.
    HEALTH: ClassVar[str] = "/health"
    KEY_VARIABLE: ClassVar[str] = ""  # Where in its environment it looks for its API key.
    VARIABLES: ClassVar[tuple[str, ...]] = ()  # How the names of its settings begin there.
    PORT: ClassVar[int | None] = None  # Where it listens by default.
    BUILD_FILES: ClassVar[Sequence[str]] = ()  # Patterns, from the folder of its program.
    PRESETS: ClassVar[Mapping[str, str]] = {}  # The flags of each method that needs no training.
    METHODS: ClassVar[Mapping[Kind, str]] = {}  # Its name for each kind of drafter that it runs.
    HEAD_FILE: ClassVar[str] = "head"  # A folder, unless it is named as a GGUF file.
    LISTS_METHODS: ClassVar[bool] = False  # In its `--help`.
    COUNTING_FLAGS: ClassVar[str] = ""  # With these, its counters show acceptance by position.
    IDS_FIELDS: ClassVar[Mapping[str, Any]] = {}  # With these, a logged request's reply has ids.
    STREAMS_IDS: ClassVar[bool] = True  # Otherwise only a whole reply has them.

    def __init__(self, connection: Connection, settings: ClientSettings) -> None:
        self.connection, self.settings = connection, settings
        self._arrived: queue.SimpleQueue[tuple[_Pending, list[int] | None]] = queue.SimpleQueue()

    @classmethod
    def lookups(cls) -> Iterator[Setting]:
        """What the search may try of the methods that need no drafter."""
        return (Setting(name, name, flags) for name, flags in cls.PRESETS.items())

    @classmethod
    def always_drafting(cls, length: int) -> str | None:
        """Flags with which most passes verify just so many tokens, that cost nothing to draft."""
        return None

    @classmethod
    def draft_flags(cls, kind: Kind, model: str | None, length: int) -> str:
        """For a kind of `METHODS`. No `model` is the target's own layers."""
        raise NotImplementedError

    @classmethod
    def variants(cls, drafting: Setting, lookup: Setting | None) -> Iterator[Setting]:
        """Of a drafter at its best length, those whose speed no replay or counter can foresee."""
        return iter(())

    @classmethod
    def by_batch_size(cls, flags: str, lengths: Mapping[int, int]) -> str | None:
        """These flags, with a draft length from each batch size on. None if it cannot do that."""
        return None

    @classmethod
    def side_effects(cls, command: str) -> Iterator[str]:
        """What the method in this command changes, besides speculating."""
        return iter(())

    @classmethod
    def settings_files(cls, environment: Mapping[str, str]) -> Iterator[Path]:
        """Those that it reads without being told to."""
        return iter(())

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

    def ids_of(self, text: str) -> list[int]:
        """Of an output whose reply shows none. Empty if the search has no use for them."""
        return []

    def request(self, query: Query, options: RequestOptions) -> tuple[str, dict[str, Any]]:
        """The path and the body for a prompt of ids. Every sampling default is overridden."""
        raise NotImplementedError

    def read(self, event: Any, progress: Progress) -> None:
        """Add one event of such a stream, or a whole reply."""
        raise NotImplementedError

    def read_counts(self, event: Any, progress: Progress) -> None:
        """What it adds to the reply of a logged request. These are llama-server's."""
        progress.ids += (event.get("__verbose") or {}).get("tokens") or []
        if timings := event.get("timings"):
            progress.drafted = timings.get("draft_n", 0)
            progress.accepted = timings.get("draft_n_accepted", 0)
            progress.reused_tokens = timings.get("cache_n")
            progress.prompt_ms = timings.get("prompt_ms")
            if progress.prompt_ms is not None:
                progress.server_ms = progress.prompt_ms + timings.get("predicted_ms", 0)

    def uncached(self) -> dict[str, Any]:
        """The fields that keep one request from its prompt cache."""
        return {}

    def cards(self) -> list[Any]:
        """Its models. The first is the base model, and any others are aliases and adapters."""
        return list(self.connection.ask("/v1/models")["data"])

    @functools.cached_property
    def model(self) -> str:
        """The name under which it is asked, unless a request names an adapter."""
        return self.settings.model or str(self.cards()[0]["id"])

    def has(self, route: Route) -> bool:
        """Whether it serves that API."""
        request = LoggedRequest(route, {}).asking("Say hello.").with_budget(16)
        return self.complete(request).refusal not in _NO_ROUTE

    def worded(self, query: Query, options: RequestOptions) -> Sent:
        if not (logged := query.request):
            path, body = self.request(query, options)
            return path, body | self.settings.fields
        added: dict[str, Any] = {"stream": options.stream}
        if options.stream and logged.route in (Route.CHAT, Route.COMPLETIONS):
            added["stream_options"] = {"include_usage": True}
        if self.SEED_IS_FREE and not logged.is_greedy and logged.body.get("seed") in (None, -1):
            added["seed"] = seed_of(query)
        if options.alternatives and logged.route is Route.CHAT:
            added |= {"logprobs": True, "top_logprobs": options.alternatives}
        elif options.alternatives and logged.route is Route.COMPLETIONS:
            added["logprobs"] = options.alternatives
        if options.ids:
            added |= self.IDS_FIELDS
        if not options.cached:
            added |= self.uncached()
        return logged.route, {"model": self.model} | logged.body | added | self.settings.fields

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

    def counters(self) -> Counters | None:
        """None if it keeps no statistics, or a gateway hides them."""
        try:
            counters = read_counters(self.connection.page("/metrics"))
        except Fault as fault:
            if fault.status in (401, 403, *_NO_ROUTE):
                return None
            raise
        return None if counters.generated is None else counters

    def running_requests(self) -> int:
        """Of all its clients. 0 if it does not say."""
        return 0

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

    def complete(
        self, request: LoggedRequest, alternatives: int = 0, *, cached: bool = True
    ) -> Completion:
        """A whole reply, for an audit."""
        options = RequestOptions(cached=cached and self.settings.reuse, alternatives=alternatives)
        return self.exchange(Query.of(request), options).seen.completion or Completion()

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
        on_tokens: OnTokens | None = None,
        retries: int | None = None,
    ) -> Answer:
        """`on_tokens` gets each burst of tokens, and hangs up by giving False.

        To have a logged request refused is an answer, and no error.
        """
        errors = itertools.count()
        read = self._logged if query.request else self._of_ids

        def attempt() -> tuple[Progress, Bursts, float]:
            sent, began = self.worded(query, options), time.perf_counter()
            try:
                seen, bursts = read(sent, options, on_tokens, began)
            except Fault as fault:
                if not (query.request and fault.status in (*_REFUSALS, *_ERRORS)):
                    raise
                if fault.status in _ERRORS and not next(errors):
                    fault.retryable = True
                    raise
                seen, bursts = (
                    Progress.refused(fault.status, self.connection.masked(fault.words)),
                    [],
                )
            seen.sent = sent
            return seen, bursts, 1e3 * (time.perf_counter() - began)

        (seen, bursts, total_ms), tries = self.connection.persist(attempt, retries)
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
        return self.poll_within(_POLL_S)

    def poll_within(self, seconds: float) -> list[tuple["_Pending", list[int]]]:
        try:
            pending, tokens = self._arrived.get(timeout=seconds)
        except queue.Empty:
            return []
        if tokens is None:
            pending.stop_reason = "ended"
        return [(pending, tokens)] if tokens and not pending.cancelled else []

    def _of_ids(
        self, sent: Sent, options: RequestOptions, on_tokens: OnTokens | None, began: float
    ) -> tuple[Progress, Bursts]:
        progress, bursts = Progress(), Bursts()
        with contextlib.closing(self.connection.replies(*sent, options.stream)) as events:
            for event in events:
                at_ms, before = 1e3 * (time.perf_counter() - began), len(progress.tokens)
                self.read(event, progress)
                if options.stream and (fresh := progress.tokens[before:]):
                    bursts.append((at_ms, len(fresh)))
                    if on_tokens and not on_tokens(fresh):
                        progress.reason = CANCELLED
                        break
        if progress.reason is None:
            raise Fault(UNENDED, retryable=True)
        return progress, bursts

    def _logged(
        self, sent: Sent, options: RequestOptions, on_tokens: OnTokens | None, began: float
    ) -> tuple[Progress, Bursts]:
        request, most = LoggedRequest(Route(sent[0]), sent[1]), self.settings.max_output_tokens
        with contextlib.closing(self.connection.replies(*sent, options.stream)) as events:
            return read_reply(request, events, self.read_counts, on_tokens, began, most)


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


def seed_of(query: Query) -> int:
    """Within the range that every server takes."""
    return query.seed % 2**31
