"""Our cost model, applied to rounds and costs that any engine measured."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from draftgate.decoding.costs import Cost, CostTable
from draftgate.errors import InputError
from draftgate.stats.acceptance import acceptance, survival

_MOST_ROUNDS = 100_000


@dataclass(frozen=True, slots=True)
class Advice:
    label: str
    rounds: int
    hit_rate: float | None
    tokens_per_pass: float
    survival: list[float]  # At depths 1, 2 and so on.
    break_even_accepted: float | None
    predicted_speedup: float
    best_max_draft: int  # 0: do not speculate.
    speedup_by_max_draft: dict[int, float]


def advise(rounds: pd.DataFrame, costs: pd.DataFrame) -> Advice:
    """`rounds` has drafted, accepted, committed and depth; `costs` has rows and verify_ms.

    Drafting takes the costs' draft_ms, or else the rounds' mean propose_ms, or else no time.

    A smaller cap is priced by cutting each recorded round to it. That is slightly pessimistic:
    the rest of a long match would in truth be drafted again in the next round.
    """
    drafted, accepted = rounds["drafted"].to_numpy(), rounds["accepted"].to_numpy()
    widths, widest = set(costs["rows"]), int(drafted.max())
    if 1 not in widths:
        raise InputError("the costs need a line with rows=1: the ordinary step to compare with")
    if widest + 1 > max(widths):
        raise InputError(
            f"a round drafted {widest} tokens, but the costs end at rows={max(widths)}; measure "
            f"rows={widest + 1}, as costs are interpolated but never extrapolated"
        )
    if "draft_ms" not in costs:
        costs = costs.assign(
            draft_ms=rounds["propose_ms"].mean() if "propose_ms" in rounds else 0.0
        )
    verify, draft = (
        CostTable(Cost(1, 0, *pair) for pair in zip(costs["rows"], costs[column], strict=True))
        for column in ("verify_ms", "draft_ms")
    )
    step_ms = verify.verify_ms(1, 0)
    round_ms = np.array(
        [verify.verify_ms(n, 0) + draft.verify_ms(n, 0) for n in range(1, widest + 2)]
    )

    def speedup(cap: int) -> float:
        tokens = np.minimum(rounds["committed"], np.minimum(accepted, cap) + 1).sum()
        return float(tokens * step_ms / round_ms[np.minimum(drafted, cap)].sum())

    by_cap = {0: 1.0} | {cap: speedup(cap) for cap in range(1, widest + 1)}
    counted, drafting = acceptance(rounds), drafted[drafted > 0]
    return Advice(
        label="prediction",
        rounds=len(rounds),
        hit_rate=counted.hit_rate,
        tokens_per_pass=counted.committed / counted.passes,
        survival=[point.survival for point in survival(rounds)],
        break_even_accepted=float(round_ms[drafting].mean() / step_ms - 1) if widest else None,
        predicted_speedup=speedup(widest),
        best_max_draft=max(by_cap, key=by_cap.__getitem__),
        speedup_by_max_draft=by_cap,
    )


def rounds_from_totals(
    passes: int, drafts: int, drafted: int, survived: Sequence[int]
) -> pd.DataFrame:
    """Rounds that have these totals, or the same shares if they are very many.

    `survived` counts the drafts that had at least 1, 2, ... tokens accepted.
    """
    by_accepted = -np.diff([drafts, *survived, 0])
    if (by_accepted < 0).any() or not max(drafts, sum(survived)) <= drafted <= 4096 * drafts:
        raise InputError("the counters contradict each other; save them while the server is idle")
    scale = min(1.0, _MOST_ROUNDS / max(passes, drafts))
    accepted = np.repeat(np.arange(len(by_accepted)), np.round(scale * by_accepted).astype(int))
    lengths = np.maximum(accepted, 1)
    while len(lengths) and (left := round(scale * drafted) - lengths.sum()) > 0:
        lengths[np.flatnonzero(lengths == lengths.min())[::-1][:left]] += 1
    plain = (0, round(scale * max(passes - drafts, 0)))
    rounds = pd.DataFrame({"drafted": np.pad(lengths, plain), "accepted": np.pad(accepted, plain)})
    return rounds.assign(committed=rounds["accepted"] + 1, depth=rounds["drafted"], arm="")
