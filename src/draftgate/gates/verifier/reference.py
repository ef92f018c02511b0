"""The untouched model's answers, each computed once."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from draftgate.backends.framework import last_logits, reference_tokens
from draftgate.experiment.audit import TOLERANCE
from draftgate.gates.verifier.probe import Path

_KEPT_ROWS = 512  # A row is as long as the vocabulary.
# For the worst logit of a whole row. In 16 bits the framework's own cached steps miss its uncached
# forward by more than a near tie (0.78 and 0.11 on SmolLM2-135M); this allows about twice that.
_ROW_TOLERANCE = TOLERANCE | {"bfloat16": 1.5, "float16": 0.2}


class Reference:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model, self.tokenizer = model, tokenizer
        self.row_tolerance = _ROW_TOLERANCE[str(model.dtype).removeprefix("torch.")]
        self._outputs: dict[tuple[Path, int, str], list[int]] = {}
        self._rows: OrderedDict[Path, torch.Tensor] = OrderedDict()

    def tokens(self, prompt: Sequence[int], budget: int, settings: Mapping[str, Any]) -> list[int]:
        key = tuple(prompt), budget, repr(sorted(settings.items()))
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
        errors = [_distance(logits, self._rows[path]) for path, logits in scored]
        while len(self._rows) > _KEPT_ROWS:
            self._rows.popitem(last=False)
        return errors


def _distance(actual: torch.Tensor, expected: torch.Tensor) -> float:
    expected = expected[: len(actual)].to(actual.device)
    gaps = torch.where(actual == expected, 0, actual - expected)  # Both may ban a token with -inf.
    return float(gaps.abs().nan_to_num(nan=torch.inf, posinf=torch.inf).max())
