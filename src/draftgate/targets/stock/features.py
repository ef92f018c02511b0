"""The hidden states on each side of a model's final norm, for drafters that read them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import torch

from draftgate.targets.protocol import FeatureKind

Captured = dict[FeatureKind, torch.Tensor]  # [rows, width]
_captured: ContextVar[Captured] = ContextVar("captured")  # Threads may share a model.


@contextmanager
def capture() -> Iterator[Captured]:
    """Filled by a forward of a tapped model."""
    captured: Captured = {}
    token = _captured.set(captured)
    try:
        yield captured
    finally:
        _captured.reset(token)


def tap_final_norm(model: torch.nn.Module, forward: Callable[[], Any], rows: int) -> bool:
    """Hook the last norm that sees all `rows` of `forward`, whatever its name. False if none."""
    norms = []

    def note(norm: torch.nn.Module, inputs: Any, output: Any) -> None:
        if inputs and isinstance(output, torch.Tensor) and output.shape[:-1] == (1, rows):
            norms.append(norm)

    with ExitStack() as hooks:
        for module in model.modules():
            if "Norm" in type(module).__name__:
                hooks.enter_context(module.register_forward_hook(note))
        forward()
    if norms:
        norms[-1].register_forward_hook(_record)
    return bool(norms)


def _record(norm: torch.nn.Module, inputs: Any, output: torch.Tensor) -> None:
    _captured.get({}).update({"pre_norm": inputs[0][0], "post_norm": output[0]})
