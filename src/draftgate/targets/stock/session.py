"""One request's cache, and the commit that ends each of its verify passes."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers.cache_utils import DummyLayer

from draftgate.errors import ConfigError
from draftgate.targets.protocol import Block, FeatureKind
from draftgate.targets.stock.deferred import DeferredLayer
from draftgate.targets.stock.features import Captured, features_in
from draftgate.targets.stock.keyvalue import KeyValueLayer


class StockSession:
    def __init__(
        self, owner: object, cache: Any, device: torch.device, feature_kind: FeatureKind | None
    ) -> None:
        self.owner = owner
        self.cache = cache
        self.block: Block | None = None  # Scored, and not yet committed.
        self.features: torch.Tensor | None = None
        self.length = self._held()
        self._device = device
        self.feature_kind = feature_kind

    def keep_features(self, captured: Captured, rows: slice) -> None:
        if self.feature_kind is not None:
            self.features = features_in(captured, self.feature_kind, rows)

    @torch.inference_mode()
    def commit(self, rows: Sequence[int]) -> None:
        block, rows = self.block, list(rows)
        if block is None:
            raise ConfigError("There is nothing to commit. Call commit once after each verify.")
        width = len(block.tokens)
        if not rows or not 0 <= rows[-1] < width or rows != block.path(rows[-1]):
            raise ConfigError(f"Rows {rows} are not a path from row 0 of the verified block.")
        path = torch.tensor(rows, device=self._device)
        is_prefix = rows[-1] == len(rows) - 1
        for layer in self.cache.layers:
            if isinstance(layer, DeferredLayer):
                layer.commit(path)
                continue
            if isinstance(layer, KeyValueLayer) and not is_prefix:
                layer.compact(path, width)
            layer.crop(len(rows) - width)  # Even by zero: that is when a recording is dropped.
        self.block = None
        self.length = self._held()

    def _held(self) -> int:
        first = next(layer for layer in self.cache.layers if not isinstance(layer, DummyLayer))
        return int(first.get_seq_length())
