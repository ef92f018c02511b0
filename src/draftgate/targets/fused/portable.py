"""The fused forward in plain torch, for any device and dtype, and for a CPU without a compiler."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

from draftgate.targets.attention import without_cudnn_attention
from draftgate.targets.fused.backend import Output, Rows
from draftgate.targets.fused.weights import LayerWeights, Linear, Rotary, Shape, is_tied

_MASK_ALIGNMENT = 16  # CUDA's kernel copies a mask whose rows start elsewhere.


def _apply(linear: Linear, x: torch.Tensor) -> torch.Tensor:
    return functional.linear(x, linear.weight, linear.bias)


class PortableBackend:
    """A cache is one tensor, [layers, K and V, kv_heads, slots, head_dim]."""

    kernels = "torch linear and attention"
    screens = False
    prefill_rows = 1024

    def __init__(self, model: Any) -> None:
        self._shape = Shape.of(model)
        self._rotary = Rotary.of(model)
        self._head = embedding = Linear.of(model.lm_head, dtype=model.dtype)
        if not is_tied(model):
            embedding = Linear.of(model.model.embed_tokens, dtype=model.dtype)
        self._embedding = embedding.weight
        self._layers = [LayerWeights.of(layer, model.dtype) for layer in model.model.layers]
        self._final_norm = model.model.norm.weight.detach()
        read = [m for one in self._layers for m in (one.qkv, one.out, one.gate_up, one.down)]
        self.weight_bytes = sum(linear.weight.nbytes for linear in [*read, self._head])

    @torch.inference_mode()
    def cache(self, slots: int, old: torch.Tensor | None, length: int) -> torch.Tensor:
        shape = self._shape
        cache = self._embedding.new_empty(shape.layers, 2, shape.kv_heads, slots, shape.head_dim)
        if old is not None:
            cache[..., :length, :] = old[..., :length, :]
        return cache

    @torch.inference_mode()
    def compact(self, cache: torch.Tensor, length: int, path: Sequence[int]) -> None:
        cache[..., length : length + len(path), :] = cache[..., [length + row for row in path], :]

    @torch.inference_mode()
    @without_cudnn_attention()
    def forward(
        self, work: Sequence[Rows], logit_rows: int, taps: Sequence[int], greedy: bool = False
    ) -> Output:
        shape = self._shape
        positions = [rows.length + depth for rows in work for depth in rows.depths]
        cos, sin = self._rotary.table(max(positions) + 1)[positions, None].chunk(2, dim=-1)
        masks = [self._mask(rows) for rows in work]
        counts = [len(rows.depths) for rows in work]

        def rotate(x: torch.Tensor, norm: torch.Tensor | None) -> torch.Tensor:
            a, b = (x if norm is None else self._norm(x, norm)).chunk(2, dim=-1)
            return torch.cat([a * cos - b * sin, b * cos + a * sin], dim=-1)

        x = self._embedding[[token for rows in work for token in rows.block.tokens]]
        inputs = {}
        for index, layer in enumerate(self._layers):
            if index in taps:
                inputs[index] = x
            heads = _apply(layer.qkv, self._norm(x, layer.attention_norm))
            q, k, v = heads.unflatten(1, (-1, shape.head_dim)).split(
                [shape.heads, shape.kv_heads, shape.kv_heads], dim=1
            )
            q, k = rotate(q, layer.q_norm), rotate(k, layer.k_norm)
            mixed = [
                self._attend(rows.cache[index], rows.length, mask, *qkv)
                for rows, mask, *qkv in zip(
                    work, masks, q.split(counts), k.split(counts), v.split(counts), strict=True
                )
            ]
            x = x + _apply(layer.out, torch.cat(mixed))
            gate, up = _apply(layer.gate_up, self._norm(x, layer.mlp_norm)).chunk(2, dim=-1)
            x = x + _apply(layer.down, functional.silu(gate) * up)
        logits = _apply(self._head, self._norm(x[len(x) - logit_rows :], self._final_norm))
        with torch.inference_mode(False):  # The caller may change these in place, or train on them.
            hidden = torch.stack([inputs.get(tap, x) for tap in taps], 1) if taps else None
            return Output(logits.to(torch.float32, copy=True), hidden)

    def embed(self, tokens: Sequence[int]) -> torch.Tensor:
        return self._embedding[list(tokens)].float()

    def _mask(self, rows: Rows) -> torch.Tensor:
        """Added to the scores, as `_attend` lays out its queries. A single row has one too."""
        count, end = len(rows.depths), rows.length + len(rows.depths)
        mask = self._embedding.new_zeros(count, end + -end % _MASK_ALIGNMENT)
        if rows.block.is_chain:
            hidden = torch.ones(count, count, dtype=torch.bool, device=mask.device).triu(1)
        else:
            hidden = ~rows.block.visibility().to(mask.device)
        mask[:, rows.length : end].masked_fill_(hidden, -torch.inf)
        return mask.repeat(self._shape.heads // self._shape.kv_heads, 1)[:, :end]

    @staticmethod
    def _attend(
        cache: torch.Tensor, length: int, mask: torch.Tensor, *qkv: torch.Tensor
    ) -> torch.Tensor:
        """Steps and verify passes make the same call, so that a device gives both one kernel.

        Query heads that share a key head become more rows: with grouped heads and a mask, CUDA
        falls back to its slowest kernel.
        """
        q, k, v = (part.transpose(0, 1) for part in qkv)  # [heads, rows, head_dim]
        end = length + q.shape[1]
        cache[0, :, length:end], cache[1, :, length:end] = k, v
        mixed = functional.scaled_dot_product_attention(
            q.reshape(1, len(k), -1, q.shape[2]), cache[:1, :, :end], cache[1:, :, :end], mask
        )
        return mixed.reshape(q.shape).transpose(0, 1).flatten(1)

    def _norm(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        # The framework normalises in float32 and rounds before it scales; 16-bit dtypes notice.
        normed = functional.rms_norm(x.float(), x.shape[-1:], eps=self._shape.norm_eps)
        return weight * normed.to(x.dtype)
