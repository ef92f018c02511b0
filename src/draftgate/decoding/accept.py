"""The accept-prefix rule."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from draftgate.targets.protocol import Block


@dataclass(frozen=True, slots=True)
class Acceptance:
    rows: list[int]  # The path to commit. Row `rows[i]` produced `tokens[i]`.
    tokens: list[int]
    accepted: int  # How many of the tokens were drafted; one more may be the target's own.
    stop_reason: str | None

    def branch(self, block: Block) -> str:
        """How the walk ended; see `Round.branch`."""
        if self.accepted == len(self.tokens):
            return "stop"
        if self.rows[-1] in block.parents:
            return "correct"
        return "bonus" if self.accepted else "plain"


def accept_prefix(
    block: Block,
    choose: Callable[[int, Sequence[int]], int],
    stop: Callable[[Sequence[int]], str | None],
) -> Acceptance:
    """Walk down from the pending token for as long as the target's choice was drafted.

    `choose(row, tokens)` is the target's token after that row, and `stop(tokens)` is why the
    request ends there, if it does. `tokens` is what this round has emitted so far. Every emitted
    token is the target's choice, so a draft decides only how many come from one pass.
    """
    children: dict[tuple[int, int], int] = {}
    for row in range(1, len(block.tokens)):
        children.setdefault((block.parents[row], block.tokens[row]), row)

    rows, tokens = [0], list[int]()
    while True:
        tokens.append(choose(rows[-1], tokens))
        child, reason = children.get((rows[-1], tokens[-1])), stop(tokens)
        if child is None or reason:
            return Acceptance(rows, tokens, len(tokens) - (child is None), reason)
        rows.append(child)
