"""The feature head as a drafter. It runs on its model's device."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from draftgate.drafters.learned.base import Calibration, LearnedDrafter, likeliest
from draftgate.drafters.learned.head_model import (
    MATCHED,
    FeatureHead,
    Memory,
    Products,
    standardised,
)
from draftgate.drafters.learned.head_native import NativeCache, NativeHead
from draftgate.drafters.learned.product import frozen_product
from draftgate.drafters.source import Candidates, Path, Source
from draftgate.errors import ConfigError, UnsupportedError

_SPARE_ROWS = 128


class HeadDrafter(LearnedDrafter):
    name = "head"
    proposal_law = "point_mass"

    def __init__(
        self, model: FeatureHead, shape: str = "tree", calibrations: Sequence[Calibration] = ()
    ) -> None:
        super().__init__(model, shape, calibrations)
        self.features = model.config.features
        self.tokens: list[int] = model.tokens.tolist()
        self.slots = {token: slot for slot, token in enumerate(self.tokens)}
        self._weights: NativeHead | _TorchHead
        try:
            self._weights = NativeHead(model)
        except UnsupportedError:
            self._weights = _TorchHead(model)

    def raw_source(self, prompt: Sequence[int]) -> Source:
        if isinstance(self._weights, NativeHead):
            return NativeCache(self._weights, self.tokens, self.slots)
        return _Cache(self._weights, self.tokens, self.slots)


class _TorchHead:
    """For a device other than the CPU, and for a machine that cannot build the C kernel."""

    def __init__(self, model: FeatureHead) -> None:
        self.model, layer = model, model.layer
        linears = (layer.enter, layer.attended, layer.expand, layer.contract)
        self.products = Products(*(frozen_product(one.weight, one.bias) for one in linears))
        self.key_value = frozen_product(layer.key_value.weight, layer.key_value.bias)
        self.logits = frozen_product(*model.readout(model.tokens))


class _Cache:
    """Row j + 1 holds the target's state after token j, with token j + 1. Drafts never enter."""

    wave = 6

    def __init__(self, weights: _TorchHead, tokens: Sequence[int], slots: dict[int, int]) -> None:
        self._weights, self._head = weights, weights.model
        config, self._device = self._head.config, self._head.embedding.device
        zeros = functools.partial(torch.zeros, device=self._device)
        self._unread: list[Tensor] = []
        self._length = 1  # Rows, and tokens of the history that they cover.
        self._states = zeros(1, config.width)
        self._keys_values = zeros(1, 2, config.heads, config.head_size)
        self._row_slots = zeros(1, dtype=torch.long)  # The logit of each row's next token.
        self._tokens, self._slots = list(tokens), dict(slots)
        self._added_weight, self._added_bias = zeros(0, config.width), zeros(0)
        self._rows_after: dict[Path, list[int]] = {}  # By the tokens that a row's state ends in.
        self._match = self._head.layer.match.numpy(force=True)
        self._by_distance = np.zeros((config.heads, 0), np.float32)
        self._fed: dict[Path, Tensor] = {}  # The state that each node's children are fed.

    def read(self, features: Tensor) -> None:
        self._unread.append(features.to(self._device))

    @torch.inference_mode()
    def advance(self, history: Sequence[int]) -> None:
        start, end = self._length, len(history)
        if start + sum(map(len, self._unread)) != end or end < 2:
            raise ConfigError("the head must read the features of every token but the newest")
        if end > start:
            self._ingest(history, start, end)
        keys, values = self._keys_values[:end].permute(1, 2, 0, 3)
        self._memory = Memory(keys, values, self._states[:end])
        self._bias = self._by_distance[:, None, -end:].copy()  # [heads, 1, rows]
        self._bias[..., 0] = 0
        self._tail, self._fed = tuple(history[-MATCHED:]), {}

    def _ingest(self, history: Sequence[int], start: int, end: int) -> None:
        if end > len(self._states):
            self._grow(end + end // 4 + _SPARE_ROWS)
        fresh = list(history[start:])
        states = standardised(torch.cat(self._unread), self._head.read_moments)
        inputs = torch.cat([states, self._head.embed(self._ids(fresh))], 1)
        self._states[start:end] = states
        self._keys_values[start:end].flatten(1).copy_(self._weights.key_value(inputs))
        if added := [token for token in dict.fromkeys(fresh) if token not in self._slots]:
            self._slots.update((token, slot) for slot, token in enumerate(added, len(self._tokens)))
            self._tokens += added
            weight, bias = self._head.readout(self._ids(added))
            self._added_weight = torch.cat([self._added_weight, weight])
            self._added_bias = torch.cat([self._added_bias, bias])
        self._row_slots[start:end] = self._ids([self._slots[token] for token in fresh])
        for row in range(start, end):
            for count in range(1, min(MATCHED, row) + 1):
                self._rows_after.setdefault(tuple(history[row - count : row]), []).append(row)
        self._length, self._unread = end, []

    def _ids(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, device=self._device)

    def _grow(self, rows: int) -> None:
        self._states, self._keys_values, self._row_slots = (
            torch.cat([old, old.new_zeros(rows - len(old), *old.shape[1:])])
            for old in (self._states, self._keys_values, self._row_slots)
        )
        recency = self._head.layer.recency.numpy(force=True)[:, None]
        self._by_distance = self._match[:, :1] - recency * np.log(
            np.arange(rows, 0, -1, dtype=np.float32)
        )

    @torch.inference_mode()
    def expand(self, paths: Sequence[Path]) -> list[Candidates]:
        weights, root = self._weights, self._states[self._length - 1]
        tails = [(self._tail + path)[-MATCHED:] for path in paths]
        states = torch.stack([self._fed[path[:-1]] if path else root for path in paths])
        inputs = torch.cat([states, self._head.embed(self._ids([t[-1] for t in tails]))], 1)
        states, votes = self._head.layer.step(
            weights.products, inputs, self._memory, self._attention_bias(tails)
        )
        self._fed.update(zip(paths, states.unbind(), strict=True))
        added = F.linear(states, self._added_weight, self._added_bias)
        logits = torch.cat([weights.logits(states), added], 1)
        logits.index_add_(1, self._row_slots[1 : self._length], votes[:, 1:])
        return likeliest(logits, self._tokens)

    def _attention_bias(self, tails: Sequence[Path]) -> Tensor:
        matched = np.zeros((len(tails), self._length), np.intp)
        for node, tail in enumerate(tails):
            for count in range(1, len(tail) + 1):
                if not (rows := self._rows_after.get(tail[-count:])):
                    break
                matched[node, rows] = count
        bias = self._bias + (self._match - self._match[:, :1]).take(matched, 1)
        return torch.from_numpy(bias).to(self._device)
