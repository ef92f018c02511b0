"""An EAGLE-3 head through a C kernel, with 8-bit weights: one call for each wave of nodes."""

from collections.abc import Sequence
from ctypes import POINTER, Structure, byref, c_float, c_int64, c_void_p, pointer
from pathlib import Path

import torch
from torch import Tensor

from draftgate.drafters.learned.base import CANDIDATES
from draftgate.drafters.learned.eagle_model import EagleModel
from draftgate.drafters.source import Candidates
from draftgate.errors import UnsupportedError
from draftgate.targets.fused import abi
from draftgate.targets.fused.native import Cache
from draftgate.targets.fused.packing import Packer
from draftgate.targets.fused.weights import LayerWeights, Linear, Shape

_SOURCE = Path(__file__).with_name("eagle.c")
_CHUNK_ROWS = 96  # Of a prompt, in one call.
_SPARE_ROWS = 128


class _Head(Structure):
    _fields_ = (
        abi.fields(abi.Model, "model")
        + abi.fields(c_void_p, "state_norm")
        + abi.fields(c_int64, "normed_residual normed_output vocab_size candidates")
    )


class _Call(Structure):
    _fields_ = (
        abi.fields(POINTER(_Head), "head")
        + abi.fields(POINTER(abi.Pass), "rows")
        + abi.fields(c_void_p, "features embedded fed")
        + abi.fields(POINTER(c_float), "chances")
        + abi.fields(POINTER(c_int64), "slots")
        + abi.fields(c_int64, "first_new")
    )


class NativeEagle:
    """Needs the CPU and a compiler."""

    def __init__(self, model: EagleModel) -> None:
        if not model.d2t.is_cpu:
            raise UnsupportedError("the EAGLE-3 kernel runs only on the CPU")
        self.library = abi.library(abi.chosen_compiler(), _SOURCE)
        self.library.workspace_floats.restype, self.library.eagle_call.restype = c_int64, None
        self.model, config, self.panel = model, model.config, self.library.panel_columns()
        self.tokens: list[int] = model.tokens.tolist()
        self.rotary = config.rotary(model.d2t.device)
        sizes = config.width, config.heads, config.kv_heads, config.head_dim
        self.shape = Shape(1, *sizes, config.vocab_size, config.norm_eps)
        self._packer = packer = Packer(self.panel)
        own = LayerWeights.of(model.midlayer)
        layer = abi.Layer(
            *(packer.rounded(own.qkv), packer.rounded(own.out)),
            *(packer.rounded(own.gate_up, paired=True), packer.rounded(own.down)),
            *map(packer.vector, (own.attention_norm, own.mlp_norm, own.q_norm, own.k_norm)),
        )
        # A few of the target's features are huge, and 8 bits would not do for their weights.
        fuse = packer.matrix(Linear(model.fc.weight.detach().bfloat16(), None))
        output, norm = packer.rounded(Linear.of(model.lm_head)), packer.vector(model.norm.weight)
        self.head = _Head(
            abi.Model(pointer(layer), fuse, output, abi.Screen(), norm, 1, *sizes, config.norm_eps),
            packer.vector(model.midlayer.hidden_norm.weight),
            *(config.norm_before_residual, config.norm_output),
            *(config.vocab_size, min(CANDIDATES, config.vocab_size)),
        )


class NativeRows:
    """One request's cache. The drafts of a round lie after its committed rows."""

    def __init__(self, weights: NativeEagle) -> None:
        self._weights, self._length = weights, 0
        self._cache = Cache.of(weights.shape, weights.panel, 1, None, 0)
        self._fed = torch.zeros(_SPARE_ROWS, weights.shape.width)
        self._workspace = self._logits = torch.zeros(0)

    def commit(self, features: Tensor, embedded: Tensor) -> Candidates:
        features, total = self._weights.model.before_fusing(features).contiguous(), len(features)
        for start in range(0, total, _CHUNK_ROWS):
            count = min(_CHUNK_ROWS, total - start)
            first = count - (start + count == total)
            chain = range(-1, count - 1), range(count)
            found = self._call(*chain, 0, first, embedded[start:], features[start:].data_ptr())
            self._length += count
        return found[0]

    def draft(
        self, parents: Sequence[int], depths: Sequence[int], embedded: Tensor
    ) -> list[Candidates]:
        if len(parents) >= len(self._fed):
            self._fed = torch.cat([self._fed, self._fed.new_zeros(len(parents), embedded.shape[1])])
        known = len(parents) - len(embedded)
        return self._call(parents, depths, known, known, embedded, None)

    def _call(
        self,
        parents: Sequence[int],
        depths: Sequence[int],
        first_new: int,
        first_scored: int,
        embedded: Tensor,
        features: int | None,
    ) -> list[Candidates]:
        weights, rows = self._weights, len(parents)
        head, end, scored = weights.head, self._length + rows, rows - first_scored
        if end > self._cache.capacity:
            slots, kept = end + end // 4 + _SPARE_ROWS, self._length + first_new
            self._cache = Cache.of(weights.shape, weights.panel, slots, self._cache, kept)
        if (floats := scored * head.model.head.count * weights.panel) > len(self._logits):
            self._logits = torch.empty(2 * floats)
        cache, rotary = self._cache, weights.rotary.table(end)
        work = abi.Pass(
            requests=pointer(
                abi.Request(cache.memory.data_ptr(), cache.capacity, self._length, 0, rows)
            ),
            parents=abi.integers(parents),
            depths=abi.integers(depths),
            rotary=rotary.data_ptr(),
            logits=self._logits.data_ptr(),
            request_count=1,
            rows=rows,
            first_logit_row=first_scored,
            longest=end,
            threads=torch.get_num_threads(),
        )
        floats = weights.library.workspace_floats(byref(head.model), byref(work))
        if floats > len(self._workspace):
            self._workspace = torch.zeros(floats + floats // 4)
        work.workspace, each = self._workspace.data_ptr(), head.candidates
        chances, slots_out = (c_float * (scored * each))(), (c_int64 * (scored * each))()
        call = _Call(
            *(pointer(head), pointer(work), features, embedded.data_ptr(), self._fed.data_ptr()),
            *(chances, slots_out, first_new),
        )
        weights.library.eagle_call(byref(call))
        pairs = [*zip(map(weights.tokens.__getitem__, slots_out), chances, strict=True)]
        return [
            {token: chance for token, chance in pairs[at : at + each] if chance > 0}
            for at in range(0, len(pairs), each)
        ]
