"""Which checkpoints the fused engine implements, and their weights in its own terms."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from draftgate.targets.context import declared_context

_CLASSES = {"LlamaForCausalLM", "MistralForCausalLM", "Qwen2ForCausalLM", "Qwen3ForCausalLM"}
# The others change their frequencies with the length of the sequence.
STATIC_ROPE = {"default", "linear", "llama3", "yarn"}


def missing_feature(model: Any) -> str | None:
    """A feature of this model that the fused engine lacks, if there is one."""
    config, kind = model.config, type(model)
    if kind.__name__ not in _CLASSES or not kind.__module__.startswith("transformers.models."):
        return f"the {kind.__name__} architecture"
    if getattr(config, "quantization_config", None):
        return "quantised weights"
    if config.hidden_act != "silu":
        return f"the {config.hidden_act} activation"
    if not getattr(config, "is_causal", True):
        return "bidirectional attention"
    rope = config.rope_parameters
    if rope.get("rope_type", "default") not in STATIC_ROPE:
        return f"{rope['rope_type']} RoPE"
    if rope.get("partial_rotary_factor", 1.0) != 1.0:
        return "partial RoPE"
    layers = set(getattr(config, "layer_types", None) or ["sliding_attention"])
    window = getattr(config, "sliding_window", None) if "sliding_attention" in layers else None
    if window is not None and window < (declared_context(config) or math.inf):
        return "sliding-window attention"
    if other := layers - {"full_attention", "sliding_attention"}:
        return f"{min(other)} layers"
    return None


def is_tied(model: Any) -> bool:
    return model.lm_head.weight is model.model.embed_tokens.weight


@dataclass(frozen=True, slots=True)
class Linear:
    weight: torch.Tensor  # [out, in]
    bias: torch.Tensor | None

    @classmethod
    def of(cls, *modules: Any, dtype: torch.dtype | None = None) -> "Linear":
        """One product that gives the outputs of all `modules`, side by side."""

        def joined(parts: list[torch.Tensor]) -> torch.Tensor:
            return (parts[0] if len(parts) == 1 else torch.cat(parts)).detach().to(dtype=dtype)

        biased = getattr(modules[0], "bias", None) is not None
        return cls(
            joined([module.weight for module in modules]),
            joined([module.bias for module in modules]) if biased else None,
        )


@dataclass(frozen=True, slots=True)
class LayerWeights:
    qkv: Linear
    out: Linear
    gate_up: Linear
    down: Linear
    attention_norm: torch.Tensor
    mlp_norm: torch.Tensor
    q_norm: torch.Tensor | None
    k_norm: torch.Tensor | None

    @classmethod
    def of(cls, layer: Any, dtype: torch.dtype | None = None) -> "LayerWeights":
        attention, mlp = layer.self_attn, layer.mlp
        normed = hasattr(attention, "q_norm")
        return cls(
            qkv=Linear.of(attention.q_proj, attention.k_proj, attention.v_proj, dtype=dtype),
            out=Linear.of(attention.o_proj, dtype=dtype),
            gate_up=Linear.of(mlp.gate_proj, mlp.up_proj, dtype=dtype),
            down=Linear.of(mlp.down_proj, dtype=dtype),
            attention_norm=layer.input_layernorm.weight.detach(),
            mlp_norm=layer.post_attention_layernorm.weight.detach(),
            q_norm=attention.q_norm.weight.detach() if normed else None,
            k_norm=attention.k_norm.weight.detach() if normed else None,
        )


@dataclass(frozen=True, slots=True)
class Shape:
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_dim: int
    vocab_size: int
    norm_eps: float

    @classmethod
    def of(cls, model: Any) -> "Shape":
        config = model.config
        return cls(
            layers=config.num_hidden_layers,
            width=config.hidden_size,
            heads=config.num_attention_heads,
            kv_heads=config.num_key_value_heads,
            head_dim=model.model.layers[0].self_attn.head_dim,
            vocab_size=config.vocab_size,
            norm_eps=config.rms_norm_eps,
        )


class Rotary:
    """The checkpoint's own cosines and sines, tabulated as far as they have been needed."""

    def __init__(
        self,
        module: Any,
        dtype: torch.dtype,
        device: torch.device,
        kept_as: torch.dtype | None = None,
    ) -> None:
        self._module = module
        self._like = torch.empty(0, dtype=dtype, device=device)
        self._table = self._like.to(dtype=kept_as)

    @classmethod
    def of(cls, model: Any, kept_as: torch.dtype | None = None) -> "Rotary":
        return cls(model.model.rotary_emb, model.dtype, model.device, kept_as)

    def table(self, positions: int) -> torch.Tensor:
        """[at least `positions`, head_dim]: half a row of cosines, then half a row of sines."""
        table = self._table
        if len(table) < positions:
            ids = torch.arange(max(2 * positions, 1024), device=self._like.device)
            cos, sin = self._module(self._like, ids[None])
            half = cos.shape[-1] // 2
            table = self._table = torch.cat([cos[0, :, :half], sin[0, :, :half]], dim=1).to(table)
        return table
