"""Greedy choice."""

import math

import torch

from draftgate.errors import UnsupportedError


def argmax(logits: torch.Tensor) -> int:
    """The first of the highest, as the framework breaks a tie.

    Both libraries rank NaN highest, so only the winner needs a check.
    """
    if logits.is_cpu:  # NumPy's is the faster there.
        scores = logits.numpy()
        token = int(scores.argmax())
        if not math.isnan(scores.item(token)):
            return token
    else:
        highest, index = logits.max(0)
        if (token := int(index.masked_fill(highest.isnan(), -1))) >= 0:  # One wait for the device.
            return token
    raise overflowed()


def overflowed() -> UnsupportedError:
    return UnsupportedError(
        "cannot choose a token from logits that hold NaN; the model overflowed on a token of the "
        "prompt, the output or a draft. Check its weights, or use a dtype with more range"
    )
