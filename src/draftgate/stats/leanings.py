"""Faults that no single output shows: too many changes, or outputs that all lean one way.

Rows have the columns of `Compared`, with `arm`, `prompt_id`, `draw` and `loaded`. The two sides of
a pair are exchangeable if the arm is exact, whether or not a seed ties them together.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import binom, wilcoxon

from draftgate.stats.compared import TIMES_ITS_OWN

_LEANINGS = {
    "json_valid": ("are valid JSON more often", "are valid JSON less often"),
    "calls_made": ("call a tool more often", "call a tool less often"),
    "calls_valid": ("have valid calls more often", "have valid calls less often"),
    "loops": ("loop more often", "loop less often"),
    "length": ("are longer", "are shorter"),
    "density": ("count fewer tokens for their text", "count more tokens for their text"),
    "repeats": ("repeat more", "repeat less"),
    "follows": ("follow earlier text more often", "follow earlier text less often"),
    "likeliest": ("take the likeliest token more often", "take the likeliest token less often"),
    "copies": ("copy earlier text more often", "copy earlier text less often"),
    "surprise": ("take unlikelier tokens", "take likelier tokens"),
}
_EXACT_UP_TO = 50  # Pairs.


@dataclass(frozen=True, slots=True)
class Leaning:
    p_value: float
    how: str


def leaning_faults(rows: pd.DataFrame) -> dict[str, str]:
    """By arm. Each one's tests share its part of the error rate."""
    faults, arms = {}, rows["arm"].nunique()
    for arm, own in rows.groupby("arm", sort=False):
        tests = [*_rates(own), *_directions(own)]
        worst = min(tests, key=lambda test: test.p_value, default=None)
        if worst and worst.p_value < own["alpha"].iloc[0] / arms / len(tests):
            faults[str(arm)] = worst.how
    return faults


def once_each(greedy: pd.DataFrame) -> pd.DataFrame:
    """A prompt that is asked again meets the same ties again, so it counts once: at its worst."""
    worst_last = greedy.sort_values(["changes", "tokens"], kind="stable")
    return worst_last.drop_duplicates("prompt_id", keep="last")


def _rates(rows: pd.DataFrame) -> Iterator[Leaning]:
    greedy = rows[~rows["sampled"] & (rows["tokens"] > 0)]
    groups = {"": greedy, " under load": greedy[greedy["loaded"]]}
    for feature in sorted({feature for own in greedy["features"] for feature in own}):
        groups[f" with {feature}"] = greedy[[feature in own for own in greedy["features"]]]
    for where, group in groups.items():
        changes, tokens = once_each(group)[["changes", "tokens"]].sum()
        own_changes, own_tokens = rows[["own_changes", "own_tokens"]].iloc[0]
        if tokens and own_tokens:
            # Of all the changes on both sides, the share that the arm may have.
            share = TIMES_ITS_OWN * tokens / (TIMES_ITS_OWN * tokens + own_tokens)
            yield Leaning(
                float(binom.sf(changes - 1, changes + round(own_changes), share)),
                f"it changed {changes} of {tokens} greedy tokens{where}, where the ordinary server "
                f"changes {own_changes:.0f} of {own_tokens:.0f} against itself",
            )


def _directions(rows: pd.DataFrame) -> Iterator[Leaning]:
    sampled = rows[rows["sampled"]]
    groups = {
        "greedy outputs": rows[~rows["sampled"]],
        "sampled outputs": sampled,
        "sampled outputs under load": sampled[sampled["loaded"]],
    }
    for kind, group in groups.items():
        for column, (more, less) in _LEANINGS.items():
            gaps = group[column].map(_gap).astype(float)
            gaps = gaps.groupby([group["prompt_id"], group["draw"]]).mean().dropna()
            # With fewer, no outcome could pass for a fault, and the test would only cost power.
            if len(gaps := gaps[gaps != 0]) > -np.log2(rows["alpha"].iloc[0]):
                exact = len(gaps) <= _EXACT_UP_TO and gaps.abs().is_unique
                if gaps.abs().nunique() == 1:
                    p_value = 2 * binom.cdf(min((gaps > 0).sum(), (gaps < 0).sum()), len(gaps), 0.5)
                else:
                    p_value = wilcoxon(gaps, method="exact" if exact else "approx").pvalue
                up = (np.sign(gaps) * gaps.abs().rank()).sum() > 0
                count = ((gaps > 0) == up).sum()
                yield Leaning(
                    float(p_value),
                    f"its {kind} {more if up else less} than the ordinary server's, in {count} of "
                    f"the {len(gaps)} pairs that differ in that",
                )


def _gap(value: object) -> float | None:
    if isinstance(value, np.ndarray | list | tuple):
        return float(value[0]) - float(value[1]) if len(value) else None
    return value if isinstance(value, float) else None
