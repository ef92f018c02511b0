"""The prompt record that every reader returns."""

import hashlib
import unicodedata
from dataclasses import dataclass, field
from typing import Any

from draftgate.workloads.requests import LoggedRequest

Messages = list[dict[str, Any]]


@dataclass(frozen=True, slots=True, kw_only=True)
class OwnSettings:
    """What a request asked for itself. None where it did not say."""

    max_tokens: int | None = None
    temperature: float | None = None
    top_k: int | None = None  # 0 is off.
    top_p: float | None = None
    stop: tuple[str, ...] | None = None


@dataclass(frozen=True, slots=True)
class Prompt:
    id: str
    category: str | None
    messages: Messages  # As chat templates take them. A content in parts is joined by line feeds.
    document: str  # Splits and the bootstrap group prompts by this id.
    tools: list[Any] | None = None
    template_arguments: dict[str, Any] | None = None
    parts: dict[int, list[str]] | None = None  # By message, where a content had several.
    rendered: bool = False  # Its one message is the model's whole input.
    # It was logged as one text and not as messages, so it may have been through a template.
    is_text: bool = field(default=False, compare=False)
    later_turns: tuple[str, ...] = ()  # What the user says next, where the file has no answers.
    settings: OwnSettings = field(default=OwnSettings())
    answer_tokens: int | None = None  # Of the answer that was logged, counted or estimated.
    logged: LoggedRequest | None = field(default=None, compare=False)  # If read for a server.
    number: int = field(default=0, compare=False)  # Of its record in the log, from 1.
    incomplete: bool = False  # The log lacks its schema or its tools.
    turn: int = 1  # Of its record, if it was made of `later_turns`.
    weight: int = 1  # The requests that it stands for, where only a sample is kept.
    conversation: str | None = None  # As the log names it.
    answer: str = field(default="", compare=False)  # The logged one.
    model: str = field(default="", compare=False)  # As the log names it.

    @classmethod
    def of(cls, messages: Messages) -> "Prompt":
        """One of our own making, which is in no workload."""
        return cls("built-in", None, messages, "")

    @property
    def stratum(self) -> str:
        return self.category or "all"

    @property
    def letters(self) -> int:
        return sum(len(message["content"] or "") for message in self.messages)

    def messages_in_parts(self, *, every: bool = False) -> Messages:
        """Those that were logged so, or else `every` one with a text."""
        messages = list(self.messages)
        whole = {
            at: [one["content"]] for at, one in enumerate(messages) if every and one["content"]
        }
        for at, texts in (whole | (self.parts or {})).items():
            messages[at] = messages[at] | {"content": [{"type": "text", "text": t} for t in texts]}
        return messages


def normalised_text(messages: Messages) -> str:
    """What the user wrote, without differences of case, spacing or Unicode form."""
    text = " ".join(message["content"] for message in messages if message["role"] == "user")
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def derived_document(messages: Messages) -> str:
    """The document id of a prompt whose file gives none. Repeated texts share one."""
    return "text-" + hashlib.sha256(normalised_text(messages).encode()).hexdigest()[:16]
