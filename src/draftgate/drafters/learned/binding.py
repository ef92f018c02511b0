"""Tie a file to its target. A target is known by its answers, so the engine does not matter."""

import hashlib
import json
from dataclasses import dataclass

import numpy as np

from draftgate.errors import UnsupportedError
from draftgate.targets.protocol import Target

_PROBE_TOKENS, _PROBE_LOGITS = 8, 64
# Of the distance between two probes, relative to their spread: what rounding alone can explain.
_FLOAT32_TOLERANCE, _HALF_TOLERANCE = 1e-3, 0.15


@dataclass(frozen=True, slots=True)
class Binding:
    vocab_size: int
    tokenizer_sha256: str | None  # None for a checkpoint without tokenizer files.
    dtype: str
    probe: list[float]  # Some logits after a fixed prompt.

    @classmethod
    def of(cls, target: Target) -> "Binding":
        size, digest = target.info.vocab_size, None
        if target.tokenizer is not None:
            vocabulary = json.dumps(sorted(target.tokenizer.get_vocab().items()))
            digest = hashlib.sha256(vocabulary.encode()).hexdigest()
        _, logits = target.prefill([size * i // 29 for i in range(1, _PROBE_TOKENS + 1)], 0)
        return cls(size, digest, target.info.dtype, logits[:: -(-size // _PROBE_LOGITS)].tolist())

    def require(self, other: "Binding", what: object) -> None:
        """Refuse `what`, which was made for this target, if `other` is another."""
        digests = {self.tokenizer_sha256, other.tokenizer_sha256} - {None}
        if self.vocab_size != other.vocab_size or len(digests) > 1:
            raise UnsupportedError(f"{what} was made for another tokenizer; make it again")
        exact = self.dtype == other.dtype == "float32"
        distance = np.sqrt(np.mean(np.subtract(self.probe, other.probe) ** 2))
        if not distance <= (_FLOAT32_TOLERANCE if exact else _HALF_TOLERANCE) * np.std(self.probe):
            raise UnsupportedError(
                f"{what} was made for another target, whose logits differ; make it again"
            )
