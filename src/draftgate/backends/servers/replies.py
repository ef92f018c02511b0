"""What a client makes of a reply on each API, streamed or whole. Its channels are kept apart."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import inf
from typing import Any

from draftgate.workloads.requests import Route

REASONING, CONTENT = "reasoning", "content"
LENGTH, STOP = "length", "stop"
_FINISHES = {
    **dict.fromkeys(("max_tokens", "max_output_tokens", "model_context_window_exceeded"), LENGTH),
    **dict.fromkeys(("end_turn", "stop_sequence", "eos_token", "completed"), STOP),
    **dict.fromkeys(("tool_use", "function_call"), "tool_calls"),
}


@dataclass(frozen=True, slots=True)
class Piece:
    """One token as text, where log-probabilities were asked for."""

    text: str
    logprob: float | None
    rivals: dict[str, float]  # The likeliest, and so mostly itself too.


@dataclass(slots=True)
class Call:
    name: str = ""
    arguments: str = ""


@dataclass(slots=True)
class Choice:
    reasoning: str = ""
    content: str = ""
    calls: dict[int, Call] = field(default_factory=dict)
    finish: str | None = None
    pieces: list[Piece] = field(default_factory=list)

    @property
    def channels(self) -> dict[str, str]:
        """In the order in which a model writes them."""
        found = {REASONING: self.reasoning, CONTENT: self.content}
        for number, call in enumerate(self.calls.values(), 1):
            found |= {f"call {number}": call.name, f"arguments {number}": call.arguments}
        return found

    @property
    def text(self) -> str:
        return "".join(self.channels.values())

    def call(self, index: int) -> Call:
        return self.calls.setdefault(index, Call())

    def end(self, finish: str | None) -> None:
        self.finish = _FINISHES.get(finish or "", finish) or self.finish


@dataclass(slots=True)
class Completion:
    """Its counts are the server's own, and None where it gives none."""

    choices: dict[int, Choice] = field(default_factory=dict)
    output_tokens: int | None = None
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    refusal: int = 0  # The HTTP status, if it was refused.
    words: str = ""  # The server's, with a refusal.

    @property
    def first(self) -> Choice:
        return self.choice(0)

    @property
    def text(self) -> str:
        return "".join(self.choices[index].text for index in sorted(self.choices))

    def choice(self, index: int) -> Choice:
        return self.choices.setdefault(index, Choice())

    def read(self, route: Route, event: Any) -> None:
        """Add one event of a stream, or a whole reply."""
        _READERS[route](self, event)


def _openai(reply: Completion, event: Any) -> None:
    for given in event.get("choices") or []:
        choice = reply.choice(given.get("index") or 0)
        said = given.get("delta") or given.get("message") or {}
        choice.reasoning += said.get("reasoning_content") or said.get("reasoning") or ""
        choice.content += said.get("content") or given.get("text") or ""
        legacy = [{"function": said["function_call"]}] if said.get("function_call") else []
        for place, part in enumerate(said.get("tool_calls") or legacy):
            index, function = part.get("index"), part.get("function") or {}
            call = choice.call(place if index is None or "message" in given else index)
            call.name += function.get("name") or ""
            call.arguments += _as_text(function.get("arguments") or "")
        choice.pieces += _pieces(given.get("logprobs") or {})
        choice.end(given.get("finish_reason"))
    if usage := event.get("usage"):
        reply.output_tokens, reply.prompt_tokens = (
            usage["completion_tokens"],
            usage["prompt_tokens"],
        )
        reply.cached_tokens = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")


def _pieces(shown: Any) -> Iterator[Piece]:
    for one in shown.get("content") or []:
        rivals = [(rival["token"], rival["logprob"]) for rival in one.get("top_logprobs") or []]
        yield Piece(one["token"], one.get("logprob"), _by_text(rivals))
    texts = shown.get("tokens") or []  # The form of /v1/completions.
    logprobs, tops = (shown.get(name) or [None] * len(texts) for name in _COLUMNS)
    for text, logprob, top in zip(texts, logprobs, tops, strict=False):
        yield Piece(text, logprob, _by_text([*(top or {}).items()]))


_COLUMNS = ("token_logprobs", "top_logprobs")


def _by_text(rivals: list[tuple[str, float | None]]) -> dict[str, float]:
    """Two tokens may show as one text. The likelier then stands for both."""
    known = [(text, logprob) for text, logprob in rivals if logprob is not None and logprob > -inf]
    return dict(sorted(known, key=lambda rival: rival[1]))


def _responses(reply: Completion, event: Any) -> None:
    """A stream is read from its deltas, as a client shows it, and not from its last event."""
    choice, kind = reply.first, event.get("type") or ""
    if kind == "response.output_text.delta":
        choice.content += event["delta"]
    elif kind in ("response.reasoning_text.delta", "response.reasoning_summary_text.delta"):
        choice.reasoning += event["delta"]
    elif kind == "response.output_item.added" and event["item"]["type"] == "function_call":
        choice.call(len(choice.calls)).name = event["item"].get("name") or ""
    elif kind == "response.function_call_arguments.delta":
        choice.call(max(len(choice.calls) - 1, 0)).arguments += event["delta"]
    for item in [] if kind else event["output"]:
        text = "".join(
            part.get("text") or "" for part in item.get("content") or item.get("summary") or []
        )
        if item["type"] == "function_call":
            choice.calls[len(choice.calls)] = Call(item["name"], item["arguments"])
        elif item["type"] == "reasoning":
            choice.reasoning += text
        else:
            choice.content += text
    if kind in ("", "response.completed", "response.incomplete", "response.failed"):
        ended = event["response"] if kind else event
        choice.end((ended.get("incomplete_details") or {}).get("reason") or ended["status"])
        if usage := ended.get("usage"):
            reply.output_tokens, reply.prompt_tokens = usage["output_tokens"], usage["input_tokens"]
            reply.cached_tokens = (usage.get("input_tokens_details") or {}).get("cached_tokens")


def _messages(reply: Completion, event: Any) -> None:
    choice, delta = reply.first, event.get("delta") or {}
    message = event if event["type"] == "message" else event.get("message") or {}
    blocks = [(event.get("index", 0), event.get("content_block") or delta)]
    for index, block in [*enumerate(message.get("content") or []), *blocks]:
        choice.reasoning += block.get("thinking") or ""
        choice.content += block.get("text") or ""
        if block.get("type") == "tool_use":
            arguments = _as_text(block["input"]) if message else ""
            choice.calls[index] = Call(block["name"], arguments)
        elif block.get("partial_json"):
            choice.call(index).arguments += block["partial_json"]
    choice.end(delta.get("stop_reason") or message.get("stop_reason"))
    usage = message.get("usage") or event.get("usage") or {}
    reply.output_tokens = usage.get("output_tokens", reply.output_tokens)
    if "input_tokens" in usage:  # These are only those that no cache held.
        reply.cached_tokens = usage.get("cache_read_input_tokens", reply.cached_tokens)
        reply.prompt_tokens = usage["input_tokens"] + (reply.cached_tokens or 0)


def _as_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


_READERS: dict[Route, Callable[[Completion, Any], None]] = {
    Route.CHAT: _openai,
    Route.COMPLETIONS: _openai,
    Route.RESPONSES: _responses,
    Route.MESSAGES: _messages,
}
