"""A model's hidden states, for drafters that read them: layers' inputs, and its last state."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch

from draftgate.targets.protocol import FeatureKind, LastState

Captured = dict[LastState | int, torch.Tensor]  # [rows, width]
_captured: ContextVar[Captured] = ContextVar("captured")  # Threads may share a model.
_NOT_YET = torch.empty(0)


@contextmanager
def capture(kinds: Iterable[FeatureKind | None]) -> Iterator[Captured]:
    """Filled by a forward of a tapped model. It holds on to no layer that `kinds` leave out."""
    captured: Captured = {
        layer: _NOT_YET for kind in kinds if isinstance(kind, tuple) for layer in kind
    }
    token = _captured.set(captured)
    try:
        yield captured
    finally:
        _captured.reset(token)


def features_in(captured: Captured, kind: FeatureKind, rows: slice) -> torch.Tensor:
    """A float32 copy."""
    if not isinstance(kind, tuple):
        return captured[kind][rows].to(torch.float32, copy=True)
    parts = [captured["pre_norm" if captured[one] is _NOT_YET else one][rows] for one in kind]
    return torch.cat(parts, 1).float()


def tap_layers(model: Any, forward: Callable[[], Any], shape: tuple[int, int]) -> int | None:
    """Hook the decoder layers, and count them. None unless each is given one state of `shape`."""
    count = getattr(model.config.get_text_config(decoder=True), "num_hidden_layers", None)
    for stack in model.modules():
        if isinstance(stack, torch.nn.ModuleList) and len(stack) == count:
            hooks = [
                layer.register_forward_pre_hook(partial(_record_input, index), with_kwargs=True)
                for index, layer in enumerate(stack)
            ]
            with capture([tuple(range(len(stack)))]) as captured:
                forward()
            if all(captured[index].shape == shape for index in range(len(stack))):
                return len(stack)
            for hook in hooks:
                hook.remove()
    return None


def _record_input(index: int, layer: torch.nn.Module, inputs: Any, named: Any) -> None:
    if index in (captured := _captured.get({})):
        state = inputs[0] if inputs else named.get("hidden_states")
        if isinstance(state, torch.Tensor):
            captured[index] = state[0].clone()  # Some layers add to their input in place.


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
