"""The tables of the frozen workload."""

from dataclasses import dataclass
from typing import Literal

from draftgate.evidence.tables import Table
from draftgate.study.prompts import Encoded


@dataclass(frozen=True, slots=True)
class PromptRow:
    prompt_id: str
    split: str
    stratum: str
    document: str
    prompt_tokens: int | None
    overlong: bool  # And so left out.
    shared_tokens: int = 0  # At its start, in common with a prompt before it in sorted order.
    requests: int = 1  # In the whole file, of its document in its stratum.
    priority: float = 1.0  # Of that document. See `selection.Draw`.


@dataclass(frozen=True, slots=True)
class Fingerprint:
    sha256: str  # Of the ordered, encoded prompts. One hash for all gives no single prompt away.


@dataclass(frozen=True, slots=True)
class Messages:
    messages: str  # JSON
    source: str  # The id of its document, as the file gave it.


@dataclass(frozen=True, slots=True)
class Tally:
    """Records that were `read` in an encoding, `skipped` for a cause, or had a field or setting."""

    kind: Literal[
        "read",
        "files",
        "arrivals",
        "sampled",
        "source",
        "incomplete",
        "translated",
        "skipped",
        "rejected",
        "blank",
        "ignored",
        "own",
        "rendered",
        "lost tools",
        "later turns",
        "unhonoured",
        "route",
        "feature",
        "renamed",
    ]
    name: str
    count: int
    first: str = ""  # Where the first skipped one is.


@dataclass(frozen=True, slots=True)
class Alias:
    alias: str  # Of a prompt, a field or a model, as public tables have it.
    name: str  # As the log has it.


@dataclass(frozen=True, slots=True)
class StratumShare:
    stratum: str
    requests: int  # In the whole file. Those of the shipped workload all count the same.
    bounds: str


@dataclass(frozen=True, slots=True)
class Arrived:
    at_ms: float


PROMPTS = Table("prompts", PromptRow)
FINGERPRINT = Table("fingerprint", Fingerprint)
PROMPT_TEXT = Table("prompt_text", (Encoded, Messages), private=True)
ALIASES = Table("aliases", Alias, private=True)
SERVED = "served model"  # The alias of the name that the ordinary server is asked by.
TALLY = Table("tally", Tally)
MIX = Table("mix", StratumShare)
ARRIVALS = Table("arrivals", Arrived, private=True)


@dataclass(frozen=True, slots=True)
class LoggedModel:
    name: str  # As the log has it. Empty for requests that name none.


MODELS = Table("models", LoggedModel, private=True)  # Those whose requests a server was sent.
