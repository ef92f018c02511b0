"""An arm that loops, runs on or overcounts is not faster for it."""

import numpy as np
import pandas as pd

_CHANCE = 2.0  # Standard errors by which sampled outputs may be longer by luck.


def credited_tokens(
    tokens: np.ndarray, base_tokens: np.ndarray, loops: np.ndarray, sampled: np.ndarray
) -> np.ndarray:
    """The arm's output tokens that count towards its speed, for each paired request.

    An output that loops counts no more than its pair. If the greedy outputs are longer in all,
    or the sampled ones by more than chance, they count as their pairs, so that time alone decides.
    """
    credited = np.where(loops, np.minimum(tokens, base_tokens), tokens).astype(float)
    for kind, chance in ((~sampled, 0.0), (sampled, _CHANCE)):
        extra = (credited - base_tokens)[kind]
        if extra.sum() > chance * np.linalg.norm(extra):
            credited[kind] = base_tokens[kind]
    return credited


def credited_rows(own: pd.DataFrame, base: pd.DataFrame) -> np.ndarray:
    """Of timed requests, each beside its pair."""
    is_sampled = own["identity"] == "sampled"
    columns = (own["output_tokens"], base["output_tokens"], own["loops"], is_sampled)
    return credited_tokens(*(column.to_numpy() for column in columns))
