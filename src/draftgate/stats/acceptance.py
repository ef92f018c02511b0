"""Acceptance, from the drafted, accepted and committed counts of rounds."""

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True, slots=True)
class Acceptance:
    passes: int  # Target forwards after prefill, those without a draft included.
    drafting_passes: int
    drafted: int
    accepted: int
    committed: int
    hit_rate: float | None
    tokens_per_pass: float | None
    empty_share: float | None  # Of passes, those without a draft.
    accepted_length: float | None  # Mean over the passes with a draft.


@dataclass(frozen=True, slots=True)
class Survival:
    depth: int
    survived: int  # Rounds that accepted at least `depth` tokens.
    drafting_passes: int
    reached: int  # Rounds that drafted this deep and accepted all that came before.
    survival: float
    conditional: float | None


def ratio(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None


def acceptance(rounds: pd.DataFrame) -> Acceptance:
    drafted, accepted, committed = (
        int(rounds[c].sum()) for c in ("drafted", "accepted", "committed")
    )
    passes, drafting = len(rounds), int((rounds["drafted"] > 0).sum())
    return Acceptance(
        passes=passes,
        drafting_passes=drafting,
        drafted=drafted,
        accepted=accepted,
        committed=committed,
        hit_rate=ratio(accepted, drafted),
        tokens_per_pass=ratio(committed, passes),
        empty_share=ratio(passes - drafting, passes),
        accepted_length=ratio(accepted, drafting),
    )


def survival(rounds: pd.DataFrame) -> list[Survival]:
    drafting = rounds[rounds["drafted"] > 0]
    curve = []
    for depth in range(1, int(drafting["depth"].max()) + 1 if len(drafting) else 0):
        survived = int((drafting["accepted"] >= depth).sum())
        reached = int(((drafting["accepted"] >= depth - 1) & (drafting["depth"] >= depth)).sum())
        rates = survived / len(drafting), ratio(survived, reached)
        curve.append(Survival(depth, survived, len(drafting), reached, *rates))
    return curve
