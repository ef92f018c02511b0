"""What a model's config says about its cache: its layers, its reach, and what is refused."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from transformers.cache_utils import (
    DYNAMIC_LAYER_TYPE_MAPPING,
    DynamicCache,
    get_layer_types_and_kwargs,
)

from draftgate.errors import UnsupportedError
from draftgate.targets.context import declared_context
from draftgate.targets.stock.deferred import DeferredLayer
from draftgate.targets.stock.keyvalue import KeyValueLayer

_ATTENTION = {"full_attention", "sliding_attention", "chunked_attention"}
_RECURRENT = {"conv", "linear_attention"}
_BOTH = {"hybrid", "hybrid_sliding"}
_STATELESS = {"dummy"}


@dataclass(frozen=True, slots=True)
class Layout:
    kinds: list[str]  # By layer, as transformers names them.
    options: list[dict[str, Any]]  # The arguments of each kind's stock cache layer.
    context_limit: int | None
    routable: bool  # Worth trying with trees and packed batches.

    @classmethod
    def of(cls, model: Any) -> "Layout":
        name = type(model).__name__
        if model.config.is_encoder_decoder:
            raise UnsupportedError(f"{name} is an encoder-decoder. Use a decoder-only model.")
        if not model.can_generate():
            raise UnsupportedError(f"{name} has no language-model head. Use a causal LM.")
        if model.generation_config.cache_implementation == "quantized":
            raise UnsupportedError(
                f"{name} asks for a quantised cache, whose contents depend on how tokens were "
                "grouped. Remove cache_implementation from its generation_config.json."
            )
        if not model._supports_default_dynamic_cache():
            raise UnsupportedError(
                f"{name} keeps a cache of its own kind, which cannot drop rejected tokens."
            )
        config = model.config.get_text_config(decoder=True)
        kinds, options = get_layer_types_and_kwargs(config)
        if unknown := set(kinds) - _ATTENTION - _RECURRENT - _BOTH - _STATELESS:
            raise UnsupportedError(
                f"{name} has cache layers of kind {', '.join(sorted(unknown))}, which draftgate "
                "cannot roll back. docs/reference/engine.md lists the kinds that it can."
            )
        takes_masks = config._attn_implementation in ("sdpa", "eager")
        routable = takes_masks and not set(kinds) & {"chunked_attention", *_BOTH}
        return cls(kinds, options, min(_limits(config), default=None), routable)

    def new_cache(self, reserve: int, routed: bool) -> Any:
        cache = DynamicCache()
        cache.layer_class_to_replicate = None
        for kind, options in zip(self.kinds, self.options, strict=True):
            if kind in _ATTENTION:
                cache.layers.append(KeyValueLayer(options.get("sliding_window"), reserve))
            elif kind in _RECURRENT and routed:
                cache.layers.append(DeferredLayer(**options))
            else:
                cache.layers.append(DYNAMIC_LAYER_TYPE_MAPPING[kind](**options))
        return cache

    def describe_commit(self, routed: bool) -> str:
        ways = []
        if set(self.kinds) & (_ATTENTION | _BOTH):
            ways.append("attention by length")
        if set(self.kinds) & (_RECURRENT | _BOTH):
            ways.append("state by deferred updates" if routed else "state by recorded copies")
        return ", ".join(ways)


def _limits(config: Any) -> Iterator[int]:
    """The declared context, and each position past which RoPE depends on a forward's length.

    Dynamic RoPE starts to rescale at the declared context itself.
    """
    if limit := declared_context(config):
        yield limit
    rope = getattr(config, "rope_parameters", None) or {}
    for parameters in (rope, *rope.values()):  # Some models give them by kind of layer.
        if isinstance(parameters, dict) and parameters.get("rope_type") == "longrope":
            yield parameters["original_max_position_embeddings"]
