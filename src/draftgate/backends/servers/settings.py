"""One way in which a server can speculate."""

from collections.abc import Callable
from dataclasses import dataclass

from draftgate.drafters.server_lookups import Lookup

AND = " + "  # Between the methods of a combination.


@dataclass(frozen=True, slots=True)
class Setting:
    name: str  # As an arm.
    method: str
    flags: str
    length: int | None = None  # Of its longest draft.
    rule: Callable[[], Lookup] | None = None  # To replay it.
    drafter: str = ""  # The name of the model that drafts, if one does.
