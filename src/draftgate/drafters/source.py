"""What most drafters come down to: candidates for the token that follows a node of the draft."""

from collections.abc import Sequence
from typing import Any, Protocol

from draftgate.decoding.draft import reads_exact_logits

Path = tuple[int, ...]  # A node: the draft tokens that lead to it. The root, (), is the history.
Candidates = dict[int, float]  # Token: the chance that the target picks it. They sum to 1 at most.

_HOOKS = ("observe", "read")


class Source(Protocol):
    """One request's candidates. It may have the method of an `Observer` or a `FeatureReader`.

    One that sets `looks_ahead` can expand a path in the same call as its parent, for little more.
    One that has free parts may say, in `added(path)`, how little its model would add to them.
    """

    wave: int  # How many nodes are worth expanding in one call: 1 unless a call costs a forward.

    def advance(self, history: Sequence[int]) -> None:
        """Begin a round. The history extends that of the last one, whose paths are now void."""

    def expand(self, paths: Sequence[Path]) -> list[Candidates]:
        """The candidates after each path. Its parent was expanded earlier in this round."""


class _Silent:
    wave = 1

    def advance(self, history: Sequence[int]) -> None:
        pass

    def expand(self, paths: Sequence[Path]) -> list[Candidates]:
        return [{} for _ in paths]


def free_part(source: Source) -> Source:
    """What is left of a source, for the rest of a round, once its model is too dear to call."""
    return getattr(source, "free", None) or _Silent()


def pass_hooks(wrapper: Any, wrapped: Sequence[Any]) -> None:
    """Give `wrapper` the hooks of what it wraps, and no others: the loop and replay look."""
    for name in _HOOKS:
        if hooks := [getattr(part, name) for part in wrapped if hasattr(part, name)]:
            setattr(wrapper, name, _call_all(hooks))
    wrapper.rough_logits = not any(map(reads_exact_logits, wrapped))


def _call_all(hooks: list[Any]) -> Any:
    def call(*arguments: Any) -> None:
        for hook in hooks:
            hook(*arguments)

    return hooks[0] if len(hooks) == 1 else call


def from_odds(odds: dict[int, float]) -> Candidates:
    """Probabilities from each token's odds against "none of these"."""
    scale = 1 / (1 + sum(odds.values()))
    return {token: value * scale for token, value in odds.items()}
