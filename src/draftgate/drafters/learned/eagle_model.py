"""An EAGLE-3 head: three of the target's layers fused, then one decoder layer with its own cache.

Row j pairs the target's states at token j with token j + 1, and predicts token j + 2. A deeper
row takes its parent's output in place of the target's states. The modules have the names that
published checkpoints give them.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.models.llama.configuration_llama import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from draftgate.errors import ConfigError
from draftgate.targets.fused.weights import Rotary


@dataclass(frozen=True, slots=True, kw_only=True)
class EagleConfig:
    layers: list[int]  # The target's, whose inputs are fused.
    target_vocab_size: int
    target_width: int
    vocab_size: int  # Tokens that can be drafted.
    width: int
    heads: int
    kv_heads: int
    head_dim: int
    hidden: int
    rope: dict[str, Any]  # As the framework's `rope_parameters`.
    context: int
    norm_eps: float
    # Published heads may have the following. Those trained here have none.
    own_embedding: bool = False
    attention_bias: bool = False
    qk_norm: bool = False
    norm_before_fc: bool = False
    fc_norm: bool = False
    norm_before_residual: bool = False
    norm_output: bool = False  # A deeper row is fed its parent's output after the final norm.

    def __post_init__(self) -> None:
        sizes = self.vocab_size, self.width, self.heads, self.kv_heads, self.head_dim, self.hidden
        if min(sizes) < 1 or self.heads % self.kv_heads or self.head_dim % 2:
            raise ConfigError(
                "an EAGLE-3 head needs sizes above 0, an even head size, and as many query heads "
                "for each key head"
            )

    def rotary(self, device: torch.device) -> Rotary:
        settings: Any = {
            "head_dim": self.head_dim,
            "rope_parameters": dict(self.rope),
            "max_position_embeddings": self.context,
        }
        module = LlamaRotaryEmbedding(LlamaConfig(**settings)).to(device)
        return Rotary(module, torch.float32, device)


class Entered(NamedTuple):
    """Rows on their way into the layer."""

    residual: Tensor  # [..., width]
    inputs: Tensor  # [..., 2 * width]: the token's embedding, then the state, both normalised.


class _Attention(nn.Module):
    def __init__(self, config: EagleConfig) -> None:
        super().__init__()
        both, dim, bias = 2 * config.width, config.head_dim, config.attention_bias
        self.q_proj = nn.Linear(both, config.heads * dim, bias)
        self.k_proj = nn.Linear(both, config.kv_heads * dim, bias)
        self.v_proj = nn.Linear(both, config.kv_heads * dim, bias)
        self.o_proj = nn.Linear(config.heads * dim, config.width, bias)
        if config.qk_norm:
            self.q_norm = nn.RMSNorm(dim, config.norm_eps)
            self.k_norm = nn.RMSNorm(dim, config.norm_eps)


class _Mlp(nn.Module):
    def __init__(self, config: EagleConfig) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(config.width, config.hidden, False)
        self.up_proj = nn.Linear(config.width, config.hidden, False)
        self.down_proj = nn.Linear(config.hidden, config.width, False)


class _Layer(nn.Module):
    def __init__(self, config: EagleConfig) -> None:
        super().__init__()
        self.self_attn, self.mlp = _Attention(config), _Mlp(config)
        self.input_layernorm = nn.RMSNorm(config.width, config.norm_eps)
        self.hidden_norm = nn.RMSNorm(config.width, config.norm_eps)
        self.post_attention_layernorm = nn.RMSNorm(config.width, config.norm_eps)


class EagleModel(nn.Module):
    d2t: Tensor  # [vocab_size]: add its slot to get the target's token.

    def __init__(self, config: EagleConfig) -> None:
        super().__init__()
        self.config, fused = config, len(config.layers) * config.target_width
        self.fc = nn.Linear(fused, config.width, False)
        self.midlayer = _Layer(config)
        self.norm = nn.RMSNorm(config.width, config.norm_eps)
        self.lm_head = nn.Linear(config.width, config.vocab_size, False)
        self.register_buffer("d2t", torch.zeros(config.vocab_size, dtype=torch.long))
        if config.own_embedding:
            self.embed_tokens = nn.Embedding(config.target_vocab_size, config.width)
        if config.norm_before_fc:
            self.input_norm = nn.RMSNorm(fused, config.norm_eps)
        if config.fc_norm:
            self.fc_norm = nn.ModuleList(
                nn.RMSNorm(config.target_width, config.norm_eps) for _ in config.layers
            )

    @property
    def tokens(self) -> Tensor:
        return self.d2t + torch.arange(len(self.d2t), device=self.d2t.device)

    @property
    def call_weights(self) -> int:
        """How many are read for one draft token."""
        return sum(one.numel() for one in (*self.midlayer.parameters(), self.lm_head.weight))

    @property
    def call_bytes(self) -> int:
        """The CPU's kernel holds them in 8 bits."""
        return self.call_weights * (1 if self.d2t.is_cpu else self.lm_head.weight.itemsize)

    def before_fusing(self, features: Tensor) -> Tensor:
        if self.config.norm_before_fc:
            features = self.input_norm(features)
        if self.config.fc_norm:
            parts = zip(self.fc_norm, features.chunk(len(self.fc_norm), -1), strict=True)
            features = torch.cat([norm(part) for norm, part in parts], -1)
        return features

    def enter(self, states: Tensor, embedded: Tensor) -> Entered:
        normed = self.midlayer.hidden_norm(states := states.float())
        inputs = torch.cat([self.midlayer.input_layernorm(embedded), normed], -1)
        return Entered(normed if self.config.norm_before_residual else states, inputs)

    def queries(self, inputs: Tensor, turns: Tensor) -> Tensor:
        """[..., heads, head_dim]. `turns` has each row's line of the rotary table."""
        return self._rotated(self.midlayer.self_attn.q_proj(inputs), "q_norm", turns)

    def keys_values(self, inputs: Tensor, turns: Tensor) -> Tensor:
        """[..., 2, kv_heads, head_dim]"""
        attention = self.midlayer.self_attn
        keys = self._rotated(attention.k_proj(inputs), "k_norm", turns)
        return torch.stack([keys, attention.v_proj(inputs).view(keys.shape).float()], -3)

    def leave(self, residual: Tensor, attended: Tensor) -> Tensor:
        """The layer's output, from what attention gave: [..., heads, head_dim]."""
        layer, mlp = self.midlayer, self.midlayer.mlp
        x = residual + layer.self_attn.o_proj(attended.flatten(-2))
        normed = layer.post_attention_layernorm(x)
        return x + mlp.down_proj(F.silu(mlp.gate_proj(normed)) * mlp.up_proj(normed))

    def logits(self, outputs: Tensor) -> Tensor:
        return self.lm_head(self.norm(outputs)).float()

    def fed(self, outputs: Tensor) -> Tensor:
        """The state that these rows' children start from."""
        return self.norm(outputs) if self.config.norm_output else outputs

    def _rotated(self, x: Tensor, norm: str, turns: Tensor) -> Tensor:
        x = x.float().unflatten(-1, (-1, self.config.head_dim))
        if self.config.qk_norm:
            x = getattr(self.midlayer.self_attn, norm)(x)
        (a, b), (cos, sin) = x.chunk(2, -1), turns.unsqueeze(-2).chunk(2, -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def default_layers(count: int) -> list[int]:
    """The published choice for a target of `count` layers: a low, a middle and a high one."""
    if count >= 7:
        return [2, count // 2, count - 3]
    return [0, count // 2, min(max(count - 1, 2), count)]
