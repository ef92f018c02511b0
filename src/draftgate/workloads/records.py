"""The prompt record that every reader returns."""

import hashlib
import unicodedata
from dataclasses import dataclass

Messages = list[dict[str, str]]


@dataclass(frozen=True, slots=True)
class Prompt:
    id: str
    category: str | None
    messages: Messages  # role and content, as chat templates take them
    document: str  # Splits and the bootstrap group prompts by this id.

    @property
    def stratum(self) -> str:
        return self.category or "all"


def normalised_text(messages: Messages) -> str:
    """What the user wrote, without differences of case, spacing or Unicode form."""
    text = " ".join(message["content"] for message in messages if message["role"] == "user")
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def derived_document(messages: Messages) -> str:
    """The document id of a prompt whose file gives none. Repeated texts share one."""
    return "text-" + hashlib.sha256(normalised_text(messages).encode()).hexdigest()[:16]
