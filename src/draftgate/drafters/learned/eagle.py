"""An EAGLE-3 head as a drafter. It runs on its model's device."""

from collections.abc import Sequence
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from draftgate.drafters.learned.base import Calibration, LearnedDrafter, likeliest
from draftgate.drafters.learned.eagle_model import EagleModel
from draftgate.drafters.learned.eagle_native import NativeEagle, NativeRows
from draftgate.drafters.source import Candidates, Path, Source
from draftgate.errors import ConfigError, UnsupportedError
from draftgate.targets.attention import without_cudnn_attention
from draftgate.targets.fused.weights import Rotary
from draftgate.targets.protocol import Embed


class EagleDrafter(LearnedDrafter):
    """`embed` is the target's, for a head that has no embedding of its own."""

    name = "eagle"
    proposal_law = "point_mass"

    def __init__(
        self,
        model: EagleModel,
        embed: Embed,
        shape: str = "tree",
        calibrations: Sequence[Calibration] = (),
    ) -> None:
        super().__init__(model, shape, calibrations)
        self.features = tuple(model.config.layers)
        self.embed = embed
        if model.config.own_embedding:
            table = model.embed_tokens.weight.detach()
            self.embed = lambda tokens: table[list(tokens)].float()
        self._rotary = model.config.rotary(model.d2t.device)
        self._native: NativeEagle | None
        try:
            self._native = NativeEagle(model)
        except UnsupportedError:
            self._native = None

    def raw_source(self, prompt: Sequence[int]) -> Source:
        rows = NativeRows(self._native) if self._native else TorchRows(self.model, self._rotary)
        return _Tree(rows, self.embed, self.model.fc.in_features)


class Rows(Protocol):
    """One request's cache of the head's own keys and values."""

    def commit(self, features: Tensor, embedded: Tensor) -> Candidates:
        """Drop all drafts, add these rows, and give the candidates after the last of them."""

    def draft(
        self, parents: Sequence[int], depths: Sequence[int], embedded: Tensor
    ) -> list[Candidates]:
        """Add the last rows of this round's tree, one for each of `embedded`. -1 is its root."""


class _Tree:
    wave = 6

    def __init__(self, rows: Rows, embed: Embed, width: int) -> None:
        self._rows, self._embed, self._width = rows, embed, width
        self._unread: list[Tensor] = []
        self._fresh: list[int] = []  # The tokens after those features.
        self._read, self._seen = 0, 1  # Rows of features, and tokens of the history.
        self._root: Candidates = {}
        self._row_of: dict[Path, int] = {}
        self._parents: list[int] = []
        self._depths: list[int] = []

    def read(self, features: Tensor) -> None:
        if features.shape[1:] != (self._width,) or features.dtype != torch.float32:
            raise ConfigError("the head was loaded for another target than the one that it reads")
        self._unread.append(features)
        self._read += len(features)

    def advance(self, history: Sequence[int]) -> None:
        self._fresh += history[self._seen :]
        self._seen = len(history)
        if self._read + 1 != len(history) or len(history) < 2:
            raise ConfigError("the head must read the features of every token but the newest")
        self._row_of, self._parents, self._depths = {(): -1}, [], []

    @torch.inference_mode()
    def expand(self, paths: Sequence[Path]) -> list[Candidates]:
        if self._fresh:  # Not before, since a round may do without the head.
            self._root = self._rows.commit(torch.cat(self._unread), self._embed(self._fresh))
            self._unread, self._fresh = [], []
        if not (deeper := [path for path in paths if path]):
            return [self._root for _ in paths]
        embedded = self._embed([path[-1] for path in deeper])
        parents = [self._row_of[path[:-1]] for path in deeper]
        self._row_of |= {path: row for row, path in enumerate(deeper, len(self._parents))}
        self._parents += parents
        self._depths += [len(path) - 1 for path in deeper]
        found = iter(self._rows.draft(self._parents, self._depths, embedded))
        return [next(found) if path else self._root for path in paths]


class TorchRows:
    """For a device other than the CPU, and for a machine that cannot build the C kernel."""

    def __init__(self, model: EagleModel, rotary: Rotary) -> None:
        self._model, self._rotary, config = model, rotary, model.config
        self._tokens, self._device = model.tokens.tolist(), model.d2t.device
        self._cache = torch.zeros(0, 2, config.kv_heads, config.head_dim, device=self._device)
        self._length = 0
        self._fed = torch.zeros(0, config.width, device=self._device)  # The root's, then drafts'.
        self.logits = self._fed  # Of the last call's rows.

    def commit(self, features: Tensor, embedded: Tensor) -> Candidates:
        model, start = self._model, self._length
        self._length += len(features)
        states = model.fc(model.before_fusing(features.to(self._device)))
        self._fed = self._step(states, embedded, range(start, self._length), start, None)
        return likeliest(self.logits, self._tokens)[0]

    def draft(
        self, parents: Sequence[int], depths: Sequence[int], embedded: Tensor
    ) -> list[Candidates]:
        known, length = len(parents) - len(embedded), self._length
        visible = torch.zeros(len(embedded), length + len(parents), dtype=torch.bool)
        visible[:, :length] = True
        for own, row in zip(visible, range(known, len(parents)), strict=True):
            while row >= 0:
                own[length + row], row = True, parents[row]
        states = self._fed[[1 + parent for parent in parents[known:]]]
        positions = [length + depth for depth in depths[known:]]
        fed = self._step(states, embedded, positions, length + known, visible.to(self._device))
        self._fed = torch.cat([self._fed[: 1 + known], fed])
        return likeliest(self.logits, self._tokens)

    @without_cudnn_attention()
    def _step(
        self,
        states: Tensor,
        embedded: Tensor,
        positions: Sequence[int],
        slot: int,
        visible: Tensor | None,
    ) -> Tensor:
        """With no mask, only the last row is scored, and it sees all the others."""
        model, end = self._model, slot + len(states)
        if end > len(self._cache):
            self._cache = torch.cat(
                [self._cache, self._cache.new_zeros(end, *self._cache.shape[1:])]
            )
        turns = self._rotary.table(end)[list(positions)]
        residual, inputs = model.enter(states, embedded.to(self._device))
        self._cache[slot:end] = model.keys_values(inputs, turns)
        scored = slice(-1 if visible is None else 0, None)
        keys, values = self._cache[:end].permute(1, 2, 0, 3)[:, None]
        queries = model.queries(inputs[scored], turns[scored]).transpose(0, 1)[None]
        attended = F.scaled_dot_product_attention(queries, keys, values, visible, enable_gqa=True)
        outputs = model.leave(residual[scored], attended[0].transpose(0, 1))
        self.logits = model.logits(outputs)
        return model.fed(outputs)
