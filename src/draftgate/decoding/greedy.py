"""Greedy choice."""

import torch


def argmax(logits: torch.Tensor) -> int:
    """The first of the highest, as the framework breaks a tie. NumPy's is the faster on a CPU."""
    return int(logits.numpy().argmax() if logits.is_cpu else logits.argmax())
