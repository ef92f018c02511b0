"""What a server's passes cost, in ordinary steps, and what a drafter's length yields."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq, lsq_linear

from draftgate.measure.recorded import Counts
from draftgate.subjects.server.search.records import Lap

NOISE = 0.06  # Of one request's time.


@dataclass(frozen=True, slots=True)
class Prices:
    """For a pass; for its having a draft; for each drafted token; and for that token's context."""

    steps: np.ndarray
    spread: np.ndarray  # How far off each may be, before any pass is timed.
    context: float  # At which a token has its plain price.

    def of(self, counts: Counts, context: float | np.ndarray) -> np.ndarray:
        """`counts` may hold arrays."""
        return np.asarray(self._amounts(counts, context) @ self.steps)

    def fitted(self, laps: Sequence[Lap]) -> "Prices":
        """To live passes. What those cannot tell apart stays as it was."""
        rows, wanted = [*np.diag(1 / self.spread)], [*(self.steps / self.spread)]
        for lap in laps:
            if lap.drafted is not None and lap.accepted is not None:
                passes, steps = lap.tokens - 1 - lap.accepted, lap.decode_ms / lap.step_ms
                counts = Counts(passes, lap.drafts, lap.drafted, lap.accepted)
                noise = NOISE * steps + 1
                rows.append(self._amounts(counts, lap.context) / noise)
                wanted.append(steps / noise)
        found = lsq_linear(np.array(rows), np.array(wanted), bounds=(0, np.inf)).x
        return Prices(found, self.spread, self.context)

    def _amounts(self, counts: Counts, context: float | np.ndarray) -> np.ndarray:
        longer = np.clip(context / self.context - 1, -1, 4)
        return np.stack([*counts[:3], counts.drafted * longer], axis=-1)


def assumed_prices(row_steps: float, context: float, *, model: bool) -> Prices:
    """`row_steps` is what a token of a prefill costs. A verified one also has logits."""
    row = min(1.0, 1.5 * row_steps)
    if model:
        return Prices(np.array([1, row, row + 0.1, 0]), np.array([0.1, 0.3, 0.4, 0.03]), context)
    return Prices(np.array([1, row / 2, row, 0]), np.array([0.02, 0.15, 0.2, 0.03]), context)


def accepted_lengths(lap: Lap, length: int, survived: Sequence[int]) -> np.ndarray:
    """The passes that had 0, 1, ... `length` tokens accepted.

    Without `survived`, the server's count by position, each token is as likely as the one before.
    """
    accepted = lap.accepted or 0
    passes, depths = max(1, lap.tokens - 1 - accepted), np.arange(length + 1)
    reached = np.array([passes, *survived, *[0] * length][: length + 1], float)
    if sum(survived) != accepted:
        mean = min(accepted / passes, length - 1e-6)
        reached = passes * brentq(lambda rate: (rate ** depths[1:]).sum() - mean, 0, 1) ** depths
    return np.asarray(np.clip(-np.diff(reached, append=0), 0, None))


def passes_a_token(lengths: np.ndarray, length: int) -> float:
    """With drafts of `length`, from the `accepted_lengths` of a longer one."""
    tokens = np.arange(1, len(lengths) + 1)
    passes = np.ceil(tokens / (length + 1))
    passes[-1] = tokens[-1] / (length + 1)  # No miss ended this run.
    return float(lengths @ passes / (lengths @ tokens))
