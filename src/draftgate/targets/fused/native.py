"""The fused forward on a CPU, through the C kernel: exact weights, in float32 or bfloat16."""

import contextlib
import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from draftgate.targets.fused import abi
from draftgate.targets.fused.backend import Output, Rows
from draftgate.targets.fused.packing import Packer, zeroed_bytes
from draftgate.targets.fused.weights import LayerWeights, Linear, Rotary, Shape, is_tied


@dataclass(frozen=True, slots=True)
class Cache:
    memory: torch.Tensor  # [layers * kv_heads, items], laid out as forward.c describes.
    capacity: int

    @property
    def nbytes(self) -> int:
        return self.memory.nbytes

    @classmethod
    def of(
        cls,
        shape: Shape,
        panel: int,
        slots: int,
        old: "Cache | None",
        length: int,
        dtype: torch.dtype = torch.float32,
    ) -> "Cache":
        """Room for `slots` keys and values, with the first `length` of `old`."""
        capacity = slots + -slots % panel
        value_panels = -(-shape.head_dim // panel)
        heads, items = shape.layers * shape.kv_heads, shape.head_dim + value_panels * panel
        memory = zeroed_bytes(dtype.itemsize * heads * capacity * items).view(dtype).view(heads, -1)
        if old is not None:
            keys = (length + -length % panel) * shape.head_dim  # They lie in whole panels.
            memory[:, :keys] = old.memory[:, :keys]
            old_values, values = (
                own[:, size * shape.head_dim :].unflatten(1, (value_panels, -1))
                for own, size in ((old.memory, old.capacity), (memory, capacity))
            )
            values[..., : length * panel] = old_values[..., : length * panel]
        return cls(memory, capacity)


class NativeBackend:
    prefill_rows = 144  # Whole tiles, whose activations mostly stay in a core's L2 cache.

    def __init__(self, model: Any, *, rounded: bool = False) -> None:
        self._library = abi.library(abi.chosen_compiler())
        self._shape = shape = Shape.of(model)
        self._panel = self._library.panel_columns()
        self._rotary, self._dtype = Rotary.of(model, torch.float32), model.dtype
        narrow = model.dtype == torch.bfloat16
        dots = narrow and bool(self._library.fast_dots())
        self._packer = packer = Packer(self._panel, narrow=narrow, dots=dots)
        self._matrix = packer.rounded if rounded else packer.matrix
        self._idle_workspaces: list[torch.Tensor] = []

        # The largest go first, while there is the most room for their passing copies.
        output = Linear.of(model.lm_head)
        head = embedding = self._matrix(output)
        self.screens = bool(self._library.fast_integers()) and output.bias is None and not rounded
        screen = packer.screen(output) if self.screens else abi.Screen()
        del output
        head.narrow = screen.estimates.narrow = False  # Rounded logits would often tie.
        if rounded or not is_tied(model):
            embedding = packer.matrix(Linear.of(model.model.embed_tokens))
        layers = [self._pack(LayerWeights.of(layer)) for layer in model.model.layers]
        self._model = abi.Model(
            (abi.Layer * len(layers))(*layers),
            embedding,
            head,
            screen,
            packer.vector(model.model.norm.weight),
            *(shape.layers, shape.width, shape.heads, shape.kv_heads, shape.head_dim),
            shape.norm_eps,
            narrow,
        )
        read = [m for one in layers for m in (one.qkv, one.out, one.gate_up, one.down)]
        read.append(screen.estimates if self.screens else head)
        self.weight_bytes = sum(map(packer.bytes_of, read))
        storage = "rounded 8-bit" if rounded else f"exact {' and '.join(sorted(packer.storage))}"
        products = " with bfloat16 dot products" if dots else ""
        self.kernels = f"native {self._panel * 16}-bit{products}, {storage} storage"

    def _pack(self, layer: LayerWeights) -> abi.Layer:
        norms = (layer.attention_norm, layer.mlp_norm, layer.q_norm, layer.k_norm)
        return abi.Layer(
            self._matrix(layer.qkv),
            self._matrix(layer.out),
            self._matrix(layer.gate_up, paired=True),
            self._matrix(layer.down),
            *map(self._packer.vector, norms),
        )

    def cache(self, slots: int, old: Cache | None, length: int) -> Cache:
        return Cache.of(self._shape, self._panel, slots, old, length, self._dtype)

    def forward(
        self, work: Sequence[Rows], logit_rows: int, taps: Sequence[int], greedy: bool = False
    ) -> Output:
        requests: list[abi.Request] = []
        tokens: list[int] = []
        parents: list[int] = []
        depths: list[int] = []
        for rows in work:
            cache, count = rows.cache, len(rows.depths)
            requests.append(
                abi.Request(
                    cache.memory.data_ptr(), cache.capacity, rows.length, len(tokens), count
                )
            )
            tokens += rows.block.tokens
            parents += rows.block.parents
            depths += rows.depths
        longest = max(rows.length + len(rows.depths) for rows in work)
        rotary = self._rotary.table(longest)
        logits = torch.empty(logit_rows, self._model.head.count * self._panel, dtype=torch.float32)
        states = torch.empty(len(tokens), len(taps), self._shape.width, dtype=torch.float32)
        call = abi.Pass(
            (abi.Request * len(requests))(*requests),
            *map(abi.integers, (tokens, parents, depths)),
            *(rotary.data_ptr(), None, logits.data_ptr()),
            *(states.data_ptr(), abi.integers(taps)),
            *(len(requests), len(tokens), len(tokens) - logit_rows, longest),
            torch.get_num_threads(),
            greedy and self.screens,
            len(taps),
        )
        arguments = ctypes.byref(self._model), ctypes.byref(call)
        workspace = self._take_workspace(self._library.workspace_floats(*arguments))
        call.workspace = workspace.data_ptr()
        self._library.forward(*arguments)
        self._idle_workspaces.append(workspace)
        return Output(logits[:, : self._shape.vocab_size], states.to(self._dtype) if taps else None)

    def embed(self, tokens: Sequence[int]) -> torch.Tensor:
        rows = torch.empty(len(tokens), self._shape.width, dtype=torch.float32)
        count, into = ctypes.c_int64(len(tokens)), ctypes.c_void_p(rows.data_ptr())
        self._library.embed_tokens(ctypes.byref(self._model), abi.integers(tokens), count, into)
        return rows

    def _take_workspace(self, floats: int) -> torch.Tensor:
        """Each caller has its own. A lock would stay held in a child that is forked mid-pass."""
        with contextlib.suppress(IndexError):
            if len(idle := self._idle_workspaces.pop()) >= floats:
                return idle
        return zeroed_bytes(8 * floats).view(torch.float32)

    def compact(self, cache: Cache, length: int, path: Sequence[int]) -> None:
        request = abi.Request(cache.memory.data_ptr(), cache.capacity, length, 0, len(path))
        self._library.compact(ctypes.byref(self._model), ctypes.byref(request), abi.integers(path))
