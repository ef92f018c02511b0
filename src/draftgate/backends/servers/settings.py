"""One way in which a server can speculate."""

from collections.abc import Callable
from dataclasses import dataclass

from draftgate.drafters.server_lookups import Lookup


@dataclass(frozen=True, slots=True)
class Setting:
    name: str  # As an arm.
    method: str
    flags: str
    length: int | None = None  # Of its longest draft.
    rule: Callable[[], Lookup] | None = None  # To replay it.
    drafter: str = ""  # The name of the model that drafts, if one does.
    builds_on: tuple["Setting", ...] = ()  # Of a variant or a combination; its drafter first.
