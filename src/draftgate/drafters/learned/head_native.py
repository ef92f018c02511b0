"""The feature head through a C kernel: one call reads new features, and one expands a wave."""

from collections.abc import Sequence
from ctypes import Structure, byref, c_float, c_int64, c_void_p
from pathlib import Path as FilePath

import numpy as np
import torch
from torch import Tensor

from draftgate.drafters.learned.base import CANDIDATES
from draftgate.drafters.learned.head_model import MATCHED, FeatureHead
from draftgate.drafters.source import Candidates, Path
from draftgate.errors import ConfigError, UnsupportedError
from draftgate.targets.fused import abi
from draftgate.targets.fused.packing import Packer
from draftgate.targets.fused.weights import Linear

_SOURCE = FilePath(__file__).with_name("head.c")
_ROW_BLOCK = 128  # The cache grows by multiples of this, which any vector's lanes divide.
_NO_TOKENS = (-1,) * MATCHED


class _Head(Structure):
    _fields_ = (
        abi.fields(abi.Matrix, "key_value enter attended expand contract logits")
        + abi.fields(c_void_p, "embedding output read_moments state_moments embedding_moments")
        + abi.fields(c_void_p, "copy_gain recency match")
        + abi.fields(c_int64, "width heads head_size vocab_size candidates")
    )


class _Cache(Structure):
    _fields_ = abi.fields(
        c_void_p, "states keys_values logs tokens slots added fed workspace"
    ) + abi.fields(c_int64, "capacity length added_count threads")


class NativeHead:
    """Float32 arithmetic on weights rounded to bfloat16. Needs the CPU and a compiler."""

    def __init__(self, model: FeatureHead) -> None:
        if not model.embedding.is_cpu:
            raise UnsupportedError("the head's C kernel runs only on the CPU")
        self.library = abi.library(abi.chosen_compiler(), _SOURCE)
        self.library.head_workspace_floats.restype = c_int64
        self.config = config = model.config
        self._packer = packer = Packer(self.library.panel_columns())
        layer, output = model.layer, model.embedding if config.tied else model.output
        self._tables = [table.bfloat16().contiguous() for table in (model.embedding, output)]

        def pack(module: torch.nn.Linear) -> abi.Matrix:
            linear = Linear.of(module)
            rounded = Linear(linear.weight.bfloat16().float(), linear.bias)
            return packer.matrix(rounded, paired=module is layer.expand)

        moments = model.read_moments, model.state_moments, model.embedding_moments
        self.weights = _Head(
            *map(pack, (layer.key_value, layer.enter, layer.attended)),
            *map(pack, (layer.expand, layer.contract)),
            packer.matrix(Linear(output[model.tokens].float(), None)),
            *(table.data_ptr() for table in self._tables),
            *map(packer.vector, (*moments, layer.copy_gain, layer.recency, layer.match)),
            *(config.width, config.heads, config.head_size, len(model.tokens), CANDIDATES),
        )


class NativeCache:
    """One request's rows, laid out as head.c describes. Row 0 is zeros."""

    wave = 6

    def __init__(self, head: NativeHead, tokens: Sequence[int], slots: dict[int, int]) -> None:
        self._head, self._tokens, self._slots = head, list(tokens), dict(slots)
        config = head.config
        self._cache = _Cache(length=1, threads=torch.get_num_threads())
        self._pointers = byref(head.weights), byref(self._cache)
        self._arrays: dict[str, np.ndarray] = {
            "states": np.zeros((0, config.width), np.float32),
            "keys_values": np.zeros((0, 2 * config.heads * config.head_size), np.float32),
            "fed": np.zeros((0, config.width), np.float32),
            **{name: np.zeros(0, np.int64) for name in ("tokens", "slots", "added")},
        }
        self._unread: list[Tensor] = []
        self._read = 0
        self._history: Sequence[int] = ()
        self._tail: Path = ()
        self._fed_rows: dict[Path, int] = {}

    def read(self, features: Tensor) -> None:
        self._unread.append(features)
        self._read += len(features)

    def advance(self, history: Sequence[int]) -> None:
        if self._read + 1 != len(history) or len(history) < 2:
            raise ConfigError("the head must read the features of every token but the newest")
        self._history = history
        self._tail, self._fed_rows = (*_NO_TOKENS, *history[-MATCHED:]), {}

    def expand(self, paths: Sequence[Path]) -> list[Candidates]:
        if self._unread:  # Not before, since a round may do without the head.
            self._ingest(self._history, self._cache.length, len(self._history))
        fed_rows, count = self._fed_rows, len(paths)
        nodes: list[int] = []
        for path in paths:
            tail = (self._tail + path)[-MATCHED:]
            self._check(tail[-1])
            parent = fed_rows[path[:-1]] if path else -1
            nodes += (parent, fed_rows.setdefault(path, len(fed_rows)), *tail)
        if len(fed_rows) > len(self._arrays["fed"]):
            self._extend("fed", 2 * len(fed_rows) + _ROW_BLOCK)
        slots, chances = (c_int64 * (count * CANDIDATES))(), (c_float * (count * CANDIDATES))()
        self._head.library.head_expand(
            *self._pointers, (c_int64 * len(nodes))(*nodes), c_int64(count), slots, chances
        )
        tokens = self._tokens
        return [
            {
                tokens[slot]: chance
                for slot, chance in zip(
                    slots[at : at + CANDIDATES], chances[at : at + CANDIDATES], strict=True
                )
                if slot >= 0
            }
            for at in range(0, count * CANDIDATES, CANDIDATES)
        ]

    def _check(self, token: int) -> None:
        if not 0 <= token < self._head.config.target_vocab_size:
            raise ConfigError(f"the head was given token {token}, which its target does not have")

    def _ingest(self, history: Sequence[int], start: int, end: int) -> None:
        cache, arrays = self._cache, self._arrays
        if end > cache.capacity:
            self._grow((end + end // 4) // _ROW_BLOCK * _ROW_BLOCK + 2 * _ROW_BLOCK)
        row = start
        for features in self._unread:
            rows = features.cpu().float().numpy()
            arrays["states"][row : row + len(rows)] = rows
            row += len(rows)
        arrays["tokens"][0] = history[0]
        for row, token in enumerate(history[start:], start):
            if token not in self._slots:
                self._check(token)
                self._slots[token] = len(self._tokens)
                self._tokens.append(token)
                arrays["added"][cache.added_count] = token
                cache.added_count += 1
            arrays["tokens"][row], arrays["slots"][row] = token, self._slots[token]
        cache.length, self._unread = end, []
        self._head.library.head_ingest(*self._pointers, c_int64(start))

    def _grow(self, rows: int) -> None:
        self._cache.capacity = rows
        for name in ("states", "keys_values", "tokens", "slots", "added"):
            self._extend(name, rows)
        self._share("logs", np.log(np.arange(rows, dtype=np.float32).clip(1)))
        floats = self._head.library.head_workspace_floats(*self._pointers)
        self._share("workspace", np.zeros(floats, np.float32))

    def _extend(self, name: str, rows: int) -> None:
        old = self._arrays[name]
        self._share(name, np.zeros((rows, *old.shape[1:]), old.dtype))
        self._arrays[name][: len(old)] = old

    def _share(self, name: str, array: np.ndarray) -> None:
        self._arrays[name] = array
        setattr(self._cache, name, array.ctypes.data)
