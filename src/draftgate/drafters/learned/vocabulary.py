"""A reduced vocabulary: the commonest tokens, and one slot for all the others."""

from collections.abc import Sequence

import torch
from torch import Tensor

OTHER = 0  # The slot of every token that has none of its own. Its token is -1.


def commonest(counts: Tensor, size: int) -> Tensor:
    """Ties go to the lower id, which a byte-pair tokenizer gives to the commoner token."""
    return counts.argsort(descending=True, stable=True)[:size]


def reduced(counts: Tensor, size: int) -> Tensor:
    """[at most `size`], the token of each slot."""
    return torch.cat([torch.tensor([-1]), commonest(counts, size - 1)])


def slot_table(tokens: Tensor, vocab_size: int) -> Tensor:
    """[vocab_size], the slot of each of the target's tokens."""
    table = torch.full((vocab_size,), OTHER, device=tokens.device)
    table[tokens[1:]] = torch.arange(1, len(tokens), device=tokens.device)
    return table


def to_slots(table: Sequence[int], tokens: Sequence[int]) -> list[int]:
    return [table[token] for token in tokens]
