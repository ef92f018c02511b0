"""Which earlier rows each row of a block depends on, as tensors that all layers share."""

from functools import cached_property

import torch

from draftgate.targets.protocol import Block


class Geometry:
    """A block placed after `length` committed tokens."""

    def __init__(self, block: Block, length: int, device: torch.device) -> None:
        self.width = len(block.tokens)
        self.positions = [length + depth for depth in block.depths()]
        self._block = block
        self._length = length
        self._device = device
        self._masks: dict[tuple[int | None, int], torch.Tensor] = {}
        self._taps: dict[int, torch.Tensor] = {}

    @cached_property
    def ancestry(self) -> torch.Tensor:
        """[rows, rows], true where the column is the row or one of its ancestors."""
        return self._block.visibility().to(self._device)

    def mask(self, window: int | None, keys: torch.Tensor, copies: int) -> torch.Tensor | None:
        """The additive mask [1, 1, copies * rows, columns] over `keys`, which end with the block.

        None for a single row, which sees all that its layer returned.
        """
        if self.width == 1:
            return None
        if (window, copies) not in self._masks:
            past = keys.shape[-2] - self.width
            hidden = torch.nn.functional.pad(~self.ancestry, (past, 0))
            if window is not None:
                rows = torch.tensor(self.positions, device=self._device)
                committed = torch.arange(self._length - past, self._length, device=self._device)
                hidden |= torch.cat([committed, rows]) <= rows[:, None] - window
            mask = keys.new_zeros(hidden.shape).masked_fill_(hidden, torch.finfo(keys.dtype).min)
            self._masks[window, copies] = mask.repeat(1, 1, copies, 1)
        return self._masks[window, copies]

    def taps(self, kernel: int) -> torch.Tensor:
        """[rows, kernel]: each row's convolution inputs, oldest first.

        They index the last `kernel` committed inputs followed by the block's.
        """
        if kernel not in self._taps:
            taps: list[list[int]] = []
            for row, parent in enumerate(self._block.parents):
                before = taps[parent] if parent >= 0 else range(kernel)
                taps.append([*before[1:], kernel + row])
            self._taps[kernel] = torch.tensor(taps, device=self._device)
        return self._taps[kernel]
