"""One attention layer's keys and values, in buffers that are written in place."""

from typing import Any

import torch
from transformers.cache_utils import CacheLayerMixin

_BLOCK_ROOM = 64  # Slots beyond the expected length, for drafts that will be rejected.


class KeyValueLayer(CacheLayerMixin):
    """Full attention, or a sliding window that counts the query's own position.

    The first update is the prompt. Later ones can be cropped or compacted until the next.
    """

    def __init__(self, window: int | None, reserve: int) -> None:
        super().__init__()
        self.window = window
        self.is_sliding = window is not None
        self.length = 0
        self._reserve = min(reserve, window or reserve)
        self._start = 0  # The position in slot 0.
        self._buffers: list[torch.Tensor] = []  # Keys and values, [1, heads, slots, head_dim].

    @property
    def first_visible(self) -> int:
        """The oldest position that the next row can attend to."""
        return 0 if self.window is None else max(0, self.length - self.window + 1)

    def lazy_initialization(self, keys: torch.Tensor, values: torch.Tensor) -> None:
        self._buffers = [keys, values]
        self.length = keys.shape[-2]
        self._reallocate(self._reserve)
        self.is_initialized = True

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Append rows, and return all that they can attend to."""
        if not self.is_initialized:
            self.lazy_initialization(keys, values)
            return keys, values
        rows, first = keys.shape[-2], self.first_visible
        if self.length + rows - self._start > self._buffers[0].shape[-2]:
            self._reallocate(rows + (self.length - first) // 2)
        end = self.length + rows - self._start
        key_buffer, value_buffer = self._buffers
        key_buffer[..., end - rows : end, :] = keys
        value_buffer[..., end - rows : end, :] = values
        self.length += rows
        visible = slice(first - self._start, end)
        return key_buffer[..., visible, :], value_buffer[..., visible, :]

    def compact(self, path: torch.Tensor, width: int) -> None:
        """Move these of the last `width` rows to the front of them, ready for a crop."""
        root = self.length - width - self._start
        for buffer in self._buffers:
            block = buffer[..., root : root + width, :]
            block[..., : len(path), :] = block.index_select(-2, path)

    def crop(self, tokens_to_remove: int) -> None:
        self.length -= abs(tokens_to_remove)

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.length - self.first_visible + query_length, self.first_visible

    def get_seq_length(self) -> int:
        return self.length

    def get_max_length(self) -> int:
        return self.window or -1

    def _reallocate(self, room: int) -> None:
        """Copy what is still visible into new buffers, so a window's memory stays bounded."""
        first = self.first_visible
        held = self.length - first
        for index, old in enumerate(self._buffers):
            new = old.new_empty(*old.shape[:-2], held + room + _BLOCK_ROOM, old.shape[-1])
            new[..., :held, :] = old.narrow(-2, first - self._start, held)
            self._buffers[index] = new
        self._start = first
