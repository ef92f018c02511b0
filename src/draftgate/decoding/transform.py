"""Logits to probabilities, for draft and target alike, as the framework's warpers define them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from draftgate.decoding.streams import Law
from draftgate.errors import UnsupportedError

# Warpers that are not implemented, with the values that switch them off.
_REFUSED = {"typical_p": (1,), "epsilon_cutoff": (0,), "eta_cutoff": (0,), "top_h": ()}
_COLDEST = 1e-30  # Float32 rounds a much smaller temperature to zero.


@dataclass(frozen=True, slots=True)
class Transform:
    """Temperature, top-k, top-p and min-p, in that order."""

    temperature: float
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0

    @classmethod
    def resolve(
        cls, config: Any, temperature: float, top_k: int | None, top_p: float | None
    ) -> "Transform":
        """The arguments, with the checkpoint's `generation_config` for any that is None."""
        for name, neutral in _REFUSED.items():
            value = getattr(config, name, None)
            if value is not None and value not in neutral:
                raise UnsupportedError(
                    f"the checkpoint's generation_config sets {name}={value}, which draftgate "
                    "does not sample with; remove it from generation_config.json, or use "
                    "temperature 0"
                )
        top_k = config.top_k if top_k is None else top_k
        top_p = config.top_p if top_p is None else top_p
        return cls(
            float(temperature),
            int(top_k or 0),
            1.0 if top_p is None else float(top_p),
            float(config.min_p or 0),
        )

    def __call__(self, logits: torch.Tensor) -> Law:
        scores = logits.detach().float().cpu().numpy()
        highest = scores.max()
        if not np.isfinite(highest):
            raise UnsupportedError(
                f"cannot sample from logits whose maximum is {highest}; check the model's dtype, "
                "and that its generation_config leaves some token allowed"
            )
        ids = None  # The tokens still in the running, once that is not all of them.
        if 0 < self.top_k < len(scores):
            ids = np.flatnonzero(scores >= np.partition(scores, -self.top_k)[-self.top_k])
        weights = (scores if ids is None else scores[ids]) - highest
        with np.errstate(over="ignore"):
            weights /= max(self.temperature, _COLDEST)
        np.exp(weights, out=weights)  # The likeliest token weighs 1.
        if self.top_p < 1:
            kept = _nucleus(weights, self.top_p)
            ids, weights = kept if ids is None else ids[kept], weights[kept]
        if self.min_p:
            weights[weights < self.min_p] = 0
        weights /= weights.sum()
        if ids is None:
            return weights
        law = np.zeros(len(scores), np.float32)
        law[ids] = weights
        return law


def _nucleus(weights: Law, top_p: float) -> Law:
    """Indices of the fewest heaviest weights that hold `top_p` of the total.

    Only the weights above a floor are sorted, and the floor drops until they hold enough.
    """
    needed = top_p * float(weights.sum())
    for floor in (2.0**-7, 2.0**-11, 2.0**-15, 2.0**-20, 0.0):
        ids = np.flatnonzero(weights > floor)
        heavy = weights[ids]
        if heavy.sum(dtype=np.float64) >= needed:
            break
    ranked = np.sort(heavy)[::-1]
    count = min(int(ranked.cumsum(dtype=np.float64).searchsorted(needed)) + 1, len(ranked))
    keep = heavy >= ranked[count - 1]
    # Of several equal weights at the edge, the lowest ids go, as in a stable ascending sort.
    if surplus := np.count_nonzero(keep) - count:
        keep[np.flatnonzero(heavy == ranked[count - 1])[:surplus]] = False
    return ids[keep]
