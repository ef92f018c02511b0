"""Several sessions' blocks in one forward, packed along the sequence.

Projections and MLPs treat rows alike, so they run on the packed rows as they are. Only three
functions mix rows: attention, the short convolution and the delta rule. Each is replaced here by
one that sends every block to its own session's layer, and that falls through to the original when
the forward has an ordinary cache.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from types import FunctionType, MethodType
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers.activations import ACT2FN

from draftgate.errors import UnsupportedError
from draftgate.targets.stock.geometry import Geometry


class RoutedCache:
    """Stands in for the cache during one packed forward.

    It has no length, since packed rows have no common one. A model that asks for a length, or
    computes with what `update` returns, raises in the load-time check and is then not routed.
    """

    def __init__(self, blocks: Sequence[tuple[Any, Geometry]], device: torch.device) -> None:
        self._blocks = blocks  # Each with its session's cache.
        edges = accumulate((geometry.width for _, geometry in blocks), initial=0)
        self.spans = [slice(start, end) for start, end in pairwise(edges)]
        # A model passes a four-dimensional mask on as it is, and builds none of its own.
        self.no_mask = torch.zeros(1, 1, 0, 0, device=device)

    def split(self, layer_index: int) -> Iterator[tuple[Any, Geometry, slice]]:
        """For each block: its session's layer, its geometry and its place in the packed rows."""
        for (cache, geometry), rows in zip(self._blocks, self.spans, strict=True):
            yield cache.layers[layer_index], geometry, rows

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple["_Route", "_Route"]:
        return _Route(self, layer_idx, keys), _Route(self, layer_idx, values)

    def get_recurrent_state(self, layer_idx: int, state_idx: int = 0) -> "_Route":
        return _Route(self, layer_idx, None)

    def get_recurrent_states_to_keep(self, layer_idx: int) -> int:
        return 0

    def update_recurrent_state(self, state: Any, layer_idx: int) -> None:
        """Stores nothing, since the state waits for the commit."""
        if not isinstance(state, _Route):
            raise UnsupportedError("the model has a recurrence that ran across the packed rows")


@dataclass(frozen=True, slots=True)
class _Route:
    """What the model carries from the cache to a mixing function, in place of a tensor."""

    cache: RoutedCache
    layer_index: int
    new_rows: Any


def _attention(
    stock: Callable,
    is_sdpa: bool,
    module: Any,
    query: Any,
    key: Any,
    value: Any,
    *rest: Any,
    **options: Any,
) -> Any:
    if not isinstance(key, _Route):
        return stock(module, query, key, value, *rest, **options)
    mask = rest[0] if rest else options.pop("attention_mask")
    if mask is not key.cache.no_mask or options.get("position_bias") is not None:
        raise UnsupportedError("the model adds a mask or bias of its own to attention")
    outputs = []
    for layer, geometry, rows in key.cache.split(key.layer_index):
        queries = query[:, :, rows]
        keys, values = layer.update(key.new_rows[:, :, rows], value.new_rows[:, :, rows])
        if is_sdpa:
            # Query heads that share a key head become extra rows, so the cache is never repeated.
            heads, key_heads = queries.shape[1], keys.shape[1]
            output = scaled_dot_product_attention(
                queries.reshape(1, key_heads, -1, queries.shape[-1]),
                keys,
                values,
                geometry.mask(layer.window, keys, copies=heads // key_heads),
                scale=options.get("scaling"),
            )
            outputs.append(output.reshape(1, heads, geometry.width, -1).transpose(1, 2))
        else:
            mask = geometry.mask(layer.window, keys, copies=1)
            outputs.append(stock(module, queries, keys, values, mask, *rest[1:], **options)[0])
    return torch.cat(outputs, 1), None


class _AttentionFunctions:
    def __init__(self, stock: Any) -> None:
        self._stock = stock

    def get_interface(self, name: str, default: Callable) -> Callable:
        return partial(_attention, self._stock.get_interface(name, default), name == "sdpa")


def _convolution(
    stock: Callable,
    conv: Any,
    inputs: torch.Tensor,
    cache: Any,
    layer_idx: int,
    activation: str | None = None,
    state_idx: int = 0,
    **options: Any,
) -> torch.Tensor:
    if not isinstance(cache, RoutedCache):
        return stock(conv, inputs, cache, layer_idx, activation, state_idx, **options)
    outputs = torch.cat(
        [
            layer.convolve(conv, inputs[0].T[rows], geometry, state_idx)
            for layer, geometry, rows in cache.split(layer_idx)
        ]
    )
    return (outputs if activation is None else ACT2FN[activation](outputs)).T[None]


def _delta_rule(stock: Callable, query: Any, key: Any, value: Any, **options: Any) -> Any:
    route = options.get("initial_state")
    if not isinstance(route, _Route):
        return stock(query, key, value, **options)
    # [1, rows, heads, ...] becomes [heads, rows, ...].
    inputs = [x[0].transpose(0, 1).float() for x in (query, key, value)]
    inputs += [options[name][0].T.float() for name in ("g", "beta")]
    for index in (0, 1):
        x = inputs[index]
        if options.get("use_qk_l2norm_in_kernel"):
            x = x * torch.rsqrt(x.square().sum(-1, keepdim=True) + 1e-6)
        inputs[index] = x.repeat_interleave(value.shape[2] // len(x), 0)
    outputs = [
        layer.delta_rule(geometry, *(x[:, rows] for x in inputs))
        for layer, geometry, rows in route.cache.split(route.layer_index)
    ]
    output = torch.cat(outputs, 1) * query.shape[-1] ** -0.5
    return output.transpose(0, 1)[None].to(query.dtype), route


_REPLACEMENTS: dict[str, Callable[[Any], Any]] = {
    "ALL_ATTENTION_FUNCTIONS": _AttentionFunctions,
    "causal_conv1d_forward": lambda stock: partial(_convolution, stock),
    "torch_chunk_gated_delta_rule": lambda stock: partial(_delta_rule, stock),
    "torch_recurrent_gated_delta_rule": lambda stock: partial(_delta_rule, stock),
}


def install_routing(model: torch.nn.Module) -> list[torch.nn.Module]:
    """Route this instance's mixing layers, and return them. `del layer.forward` undoes it.

    Each gets its class's own code over a private copy of that code's globals, so no class, module
    or registry of transformers changes, and other models in the process run as they always do.
    """
    routed = []
    for module in model.modules():
        forward = inspect.unwrap(type(module).forward)
        names = _REPLACEMENTS.keys() & forward.__code__.co_names
        if names and "forward" not in vars(module):  # Leave another library's hook in place.
            scope = forward.__globals__
            scope = scope | {name: _REPLACEMENTS[name](scope[name]) for name in names}
            private = FunctionType(
                forward.__code__, scope, None, forward.__defaults__, forward.__closure__
            )
            private.__kwdefaults__ = forward.__kwdefaults__
            module.forward = MethodType(private, module)
            routed.append(module)
    return routed
