"""Go, no-go or inconclusive: a pure rule on the interval of the gain over the best free drafter."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from draftgate.analysis.bootstrap import MIN_DOCUMENTS
from draftgate.analysis.payback import Candidate, CurvePoint

_LARGER_RUN = 4  # A go buys this many times the pilot's data and steps.
_TIME_MARGIN = 1.5
_MOST_DOUBLINGS = 10  # Three points cannot speak for more than a thousand times their data.


@dataclass(frozen=True, slots=True)
class PilotThresholds:
    min_gain: float
    steep_rise: float  # In first-draft acceptance, for each doubling of the data.
    max_contention: float
    price_per_hour: float


@dataclass(frozen=True, slots=True)
class TrainingDecision:
    verdict: str
    reason: str
    next_step: str
    settling_tokens: int | None = None  # Teacher tokens, by extrapolation.


def training_decision(
    candidate: Candidate,
    curve: Sequence[CurvePoint],
    thresholds: PilotThresholds,
    *,
    without_loops: float | None,
    smoke: bool,
    stopped: bool,
) -> TrainingDecision:
    """`curve` is the candidate's learning curve. `stopped`: a limit cut a base arm short.

    `without_loops` is its gain on the outputs that do not loop; None if all of them do.
    """
    bar, low, high = thresholds.min_gain, candidate.low, candidate.high
    if low is None or high is None:
        step = f"time at least {MIN_DOCUMENTS} test documents"
        return TrainingDecision("inconclusive", "the test split is too small for an interval", step)
    if candidate.other_cores > thresholds.max_contention:
        reason = f"other processes kept {candidate.other_cores:.2f} cores busy during the timing"
        return TrainingDecision("inconclusive", reason, "time it again on a quiet machine")
    gain = f"{candidate.arm} is {candidate.gain:.2f}x [{low:.2f}, {high:.2f}] the best free drafter"
    if low >= bar and (without_loops or 0) < bar:
        reason = f"{gain}, but without the outputs that loop it is not above {bar:g}x"
        return TrainingDecision("inconclusive", reason, "use prompts whose outputs do not loop")
    if low >= bar and smoke:
        reason = f"{gain}, above {bar:g}x, but a smoke test never says go"
        return TrainingDecision("inconclusive", reason, "run experiment=full")
    if low >= bar:
        return TrainingDecision("go", f"{gain}, above {bar:g}x", _larger_run(candidate, thresholds))
    if high >= bar:
        step = "time more test documents (pilot.prompts), to narrow the interval"
        return TrainingDecision("inconclusive", f"{gain}, which spans {bar:g}x", step)
    short = f"{gain}, short of {bar:g}x"
    if stopped:
        return TrainingDecision(
            "inconclusive", f"{short}, but a limit stopped a base arm", "raise it"
        )
    return _short_of_the_bar(candidate, curve, thresholds, short)


def _short_of_the_bar(
    candidate: Candidate, curve: Sequence[CurvePoint], thresholds: PilotThresholds, short: str
) -> TrainingDecision:
    if (needed := candidate.tokens_per_pass_for(thresholds.min_gain)) is None:
        step = (
            "prefill alone takes too much of a request: it needs longer outputs or shorter prompts"
        )
        return TrainingDecision("no-go", short, step)
    if len(curve) < 3:
        step = f"add {candidate.base} to pilot.curves, to see whether more data would help"
        return TrainingDecision("inconclusive", f"{short}, with no learning curve", step)
    # Two points are noisy, so a no-go needs the curve to be flat from each of the earlier ones.
    *earlier, last = sorted(curve, key=lambda point: point.teacher_tokens)
    rise, lengthening = max(
        (
            (last.first_draft - point.first_draft) / doublings,
            (last.accepted_length - point.accepted_length) / doublings,
        )
        for point in earlier
        for doublings in [math.log2(last.teacher_tokens / point.teacher_tokens)]
    )
    change = (
        f"it would need {needed:.2f} tokens a pass in place of {candidate.tokens_per_pass:.2f}, or "
        "cheaper rounds: a new hypothesis, not a longer run"
    )
    slope = f"first-draft acceptance moves {100 * rise:+.1f} points a doubling of the data"
    if rise < thresholds.steep_rise:
        return TrainingDecision("no-go", f"{short}, and {slope}", change)
    more = max(1.0, (needed - candidate.tokens_per_pass) / max(lengthening, rise))
    tokens = last.teacher_tokens * 2 ** min(more, _MOST_DOUBLINGS)
    tokens = round(float(f"{tokens:.2g}"))  # An extrapolation earns no more digits.
    step = (
        f"a pilot on about {tokens:,} teacher tokens would settle it, by a log-linear "
        f"extrapolation to the {needed:.2f} tokens a pass that it needs"
    )
    if more > _MOST_DOUBLINGS:
        step = (
            f"by a log-linear extrapolation even {tokens:,} teacher tokens would not reach the "
            f"{needed:.2f} tokens a pass that it needs; a pilot of that size would settle it"
        )
    return TrainingDecision("inconclusive", f"{short}, but {slope}", step, tokens)


def _larger_run(candidate: Candidate, thresholds: PilotThresholds) -> str:
    minutes = math.ceil(_LARGER_RUN * _TIME_MARGIN * candidate.cost_s / 60)
    return (
        f"train {candidate.base} with {_LARGER_RUN} times pilot.teacher.shards and "
        f"pilot.budget.steps, within {minutes} minutes (a spend of "
        f"{minutes / 60 * thresholds.price_per_hour:.2f}) on the same evaluation schedule; stop "
        f"there unless its gain beats {candidate.gain:.2f}x"
    )
