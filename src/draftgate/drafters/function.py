"""Any function as a drafter."""

from collections.abc import Callable, Sequence

from draftgate.decoding.draft import Draft
from draftgate.errors import ConfigError


class FunctionDrafter:
    """Wraps `function(history, limit)`, which returns token ids to follow the history."""

    name = "function"

    def __init__(self, function: Callable[[list[int], int], Draft | Sequence[int]]) -> None:
        if not callable(function):
            raise ConfigError(f"FunctionDrafter needs a function, not {function!r}")
        self._function = function

    def propose(self, history: Sequence[int], limit: int) -> Draft | Sequence[int]:
        return self._function(list(history), limit)
