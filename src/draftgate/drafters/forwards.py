"""What one call of a drafter's own model costs."""

from collections.abc import Callable

import torch

from draftgate.decoding.costs import Costs
from draftgate.decoding.draft import AnyDrafter
from draftgate.targets.protocol import Target

_ROWS, _CONTEXT = 4, 256  # Of a usual call.
_WIDER = 1.2  # Such a call over a step of one row.
_PICKING_MS, _MOST_PICKING = 0.3, 0.04  # For the candidates; at most this share of a step.


def call_ms(
    drafter: AnyDrafter,
    target: Target,
    costs: Costs,
    measure: Callable[[Target], Costs] | None = None,
) -> float:
    """0 for a drafter with no `model`. `costs` is the target's table.

    A model that is a target is timed, if `measure` is given. Any other takes the share of the
    target's step that it has of the target's weights, since reading them is most of a step.
    """
    model, step_ms = getattr(drafter, "model", None), costs.verify_ms(1, _CONTEXT)
    picking_ms = min(_PICKING_MS, _MOST_PICKING * step_ms)
    if isinstance(model, torch.nn.Module):
        weight_bytes = getattr(model, "call_bytes", 0) or sum(w.nbytes for w in model.parameters())
    elif model is None or not hasattr(model, "verify"):
        return 0.0
    elif measure:
        return picking_ms + measure(model).verify_ms(_ROWS, _CONTEXT)
    else:
        weight_bytes = model.info.weight_bytes
    return picking_ms + _WIDER * step_ms * weight_bytes / max(target.info.weight_bytes, 1)
