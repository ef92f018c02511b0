"""The untouched model's answers, each computed once."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from draftgate.backends.framework import last_logits, reference_tokens
from draftgate.stats.regret import Noise
from draftgate.subjects.engine.noise import measure_noise, row_distance
from draftgate.subjects.engine.verifier.probe import Path

_KEPT_ROWS = 512  # A row is as long as the vocabulary.


class Reference:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model, self.tokenizer = model, tokenizer
        self.runners_up: dict[Path, list[int]] = {}  # By prompt, as `noise` last measured them.
        self._outputs: dict[tuple[Path, int, str], list[int]] = {}
        self._rows: OrderedDict[Path, torch.Tensor] = OrderedDict()

    def noise(
        self, prompt_id: str, prompt: Sequence[int], budget: int, settings: Mapping[str, Any]
    ) -> list[Noise]:
        measured = measure_noise(self.model, self.tokenizer, prompt_id, prompt, budget, settings)
        self._outputs[_key(prompt, budget, settings)] = measured.tokens
        self.runners_up[tuple(prompt)] = measured.runners_up
        return measured.noise

    def tokens(self, prompt: Sequence[int], budget: int, settings: Mapping[str, Any]) -> list[int]:
        key = _key(prompt, budget, settings)
        if key not in self._outputs:
            self._outputs[key] = reference_tokens(
                self.model, self.tokenizer, prompt, budget, **settings
            )
        return list(self._outputs[key])

    def logit_errors(self, scored: Sequence[tuple[Path, torch.Tensor]]) -> list[float]:
        """Each row's largest distance from an uncached forward of its path."""
        wanted = {path for path, _ in scored}
        shortest = min(map(len, wanted))
        for path in sorted(wanted, key=len, reverse=True):  # One forward scores all its prefixes.
            if path not in self._rows:
                rows = last_logits(self.model, path, len(path) - shortest + 1)
                for end, row in enumerate(rows, shortest):
                    if path[:end] in wanted:
                        self._rows.setdefault(path[:end], row.clone())
            self._rows.move_to_end(path)
        errors = [row_distance(logits, self._rows[path]) for path, logits in scored]
        while len(self._rows) > _KEPT_ROWS:
            self._rows.popitem(last=False)
        return errors


def _key(prompt: Sequence[int], budget: int, settings: Mapping[str, Any]) -> tuple[Path, int, str]:
    return tuple(prompt), budget, repr(sorted(settings.items()))
