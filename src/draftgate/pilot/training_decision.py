"""Train, don't train, or can't tell yet: a pure rule on the gain over the best free drafter.

A go rests on the lower end of the measured gain. A no-go rests on the upper end of the gain
that the learning curve allows, at the largest run that the plan would pay for. If that run is
larger than the curve is known to reach, the advice is the next step.
"""

import itertools
import math
from dataclasses import dataclass, replace

from draftgate.pilot.learning import Trend
from draftgate.pilot.next_run import Pilot
from draftgate.pilot.outlook import Outlook
from draftgate.pilot.payback import Candidate
from draftgate.pilot.verdict import TrainCause, Training
from draftgate.stats.interval import MIN_DOCUMENTS
from draftgate.stats.outcomes import Cause
from draftgate.study.sample import LEAST_COVERED

_LARGER_RUN = 4  # A go buys this many times the pilot's data and steps.
_LEAST_SERVED = 0.5  # Of our own acceptance. Sampling alone seldom costs so much.
_MOST_UNTAUGHT = 1 - LEAST_COVERED
_MORE_PROMPTS = (1, 2, 4, 8)
_MORE_TRAFFIC = "give the study more prompts, as its workload has too few to settle this"


@dataclass(frozen=True, slots=True)
class PilotThresholds:
    min_gain: float
    steep_rise: float  # In first-draft acceptance, for each doubling of the data.
    max_contention: float


@dataclass(frozen=True, slots=True)
class Sample:
    stratum: str
    documents: int
    without_loops: float | None  # The gain on the outputs that do not loop; None if all do.
    clients: int | None = None  # These three are of closed loops on a server, if it had any.
    loaded_gain: float | None = None
    loaded_low: float | None = None


@dataclass(frozen=True, slots=True)
class Case:
    """What is known of one stratum, or of the traffic's mix."""

    sample: Sample
    candidate: Candidate
    trend: Trend


def training_decision(
    case: Case,
    pilot: Pilot,
    thresholds: PilotThresholds,
    *,
    rise: float | None,
    stopped: bool,
) -> Training:
    """`rise` is that of first-draft acceptance. `stopped`: a limit cut a base arm short."""
    candidate, bar = case.candidate, thresholds.min_gain
    low, high = candidate.low, candidate.high
    if low is None or high is None:
        more = max(2, math.ceil(MIN_DOCUMENTS / case.sample.documents))
        reason, run = "the test split is too small for an interval", pilot.again(1, more)
        if not pilot.has_prompts(more):
            return Training.of(TrainCause.TOO_FEW, reason, _MORE_TRAFFIC)
        step = f"time at least {MIN_DOCUMENTS} test documents: {run.words}"
        return Training.of(TrainCause.TOO_FEW, reason, step, run)
    if candidate.other_cores > thresholds.max_contention:
        reason = Cause.CONTENTION.sentence(other_cores=candidate.other_cores)
        return Training.of(TrainCause.CONTENTION, reason, "time it again on a quiet machine")
    gain = (
        f"a small trained drafter ran at {candidate.gain:.2f}x ({low:.2f} to {high:.2f}) the "
        "speed of the best one that needs no training"
    )
    worth = f"the {bar:g}x that is worth paying for"
    if pilot.covered < LEAST_COVERED:
        reason = f"{gain}, but that speaks for only {pilot.covered:.0%} of the requests"
        step = "see in the report why the others were left out"
        return Training.of(TrainCause.UNCOVERED, reason, step)
    if low >= bar and (case.sample.without_loops or 0) < bar:
        reason = f"{gain}, but it is above {worth} only on outputs that loop"
        return Training.of(
            TrainCause.ONLY_WITH_LOOPS, reason, "use prompts whose outputs do not loop"
        )
    loaded, clients = case.sample.loaded_gain, case.sample.clients
    if low >= bar and loaded is not None and (loaded < bar or (case.sample.loaded_low or 0) < 1):
        noisy = ", which noise could explain" * (loaded >= bar)
        reason = f"{gain}, above {worth}; but with {clients} clients at once, {loaded:.2f}x{noisy}"
        step = "offer the exported head as server.draft_model, for the full test under load"
        return Training.of(TrainCause.UNDER_LOAD, reason, step)
    if low >= bar and pilot.smoke:
        reason = f"{gain}, above {worth}, but a smoke test is too small to justify a training run"
        return Training.of(
            TrainCause.SMOKE, reason, "run experiment=full, or set study.smoke=false"
        )
    if low >= bar:
        return _go(candidate, pilot, f"{gain}, above {worth}")

    found = f"{gain}, which spans {worth}" if high >= bar else f"{gain}, short of {worth}"
    if stopped:
        reason = f"{found}, but a limit stopped a training early"
        return Training.of(TrainCause.STOPPED, reason, "raise it in pilot.plan")
    if high < bar * candidate.prefill_share:
        step = (
            "outputs would have to grow longer, or prompts shorter: reading the prompt alone "
            "takes too much of a request for any drafter to get there"
        )
        return Training.of(TrainCause.PREFILL, found, step)
    if high < bar and pilot.untaught_share > _MOST_UNTAUGHT:
        reason = (
            f"{found}, but it learnt from free text, and {pilot.untaught_share:.0%} of the "
            "requests have a schema"
        )
        step = "give the study a log that has the server's answers, for it to learn from those"
        return Training.of(TrainCause.UNTAUGHT, reason, step)
    served, own = pilot.first_drafts or (0.0, 0.0)
    if served < _LEAST_SERVED * own:
        reason = (
            f"{found}, but the server accepted {served:.0%} of its first guesses, where our engine "
            f"accepts {own:.0%}"
        )
        step = "see that the server runs target.model itself, with no flag that changes its RoPE"
        return Training.of(TrainCause.NOT_SERVED, reason, step)
    if high < bar and (needed := pilot.requests_lacking(1)):
        reason = f"{found}, but most of the prompts that it learnt from were made up"
        step = f"give the study a log of about {needed:,} requests, or more"
        return Training.of(TrainCause.SHORT_LOG, reason, step)
    if case.trend.slope is None and pilot.max_scale > 1 and high < bar:
        reason = f"{found}, and there is no learning curve for it"
        if pilot.has_curve:
            step = "a curve needs three sizes of data that no limit stops, and two tune documents"
            return Training.of(TrainCause.NO_CURVE, reason, step)
        run = pilot.again(1, 1, f"pilot.curves=[{pilot.base}]", f"pilot.{pilot.base}.share=1.0")
        step = f"add {pilot.base} to pilot.curves, to see whether more data would help"
        return Training.of(TrainCause.NO_CURVE, reason, step, run)
    outlook = Outlook(candidate.gain, low, high, case.trend, pilot.max_scale)
    if (most := outlook.highest()) < bar:
        reason = f"{found}; {pilot.max_scale:,} times its training would give {most:.2f}x at most"
        step = _what_must_change(case, thresholds, rise)
        return Training.of(TrainCause.BELOW_BAR, reason if pilot.max_scale > 1 else found, step)
    return _cheapest_pilot(outlook, pilot, bar, found)


def _go(candidate: Candidate, pilot: Pilot, reason: str) -> Training:
    if (scale := min(_LARGER_RUN, pilot.max_scale)) == 1:
        step = "export this drafter, as pilot.plan.max_scale allows no larger run"
        return Training.of(TrainCause.ABOVE_BAR, reason, step)
    run, larger = pilot.again(scale), replace(candidate, cost_s=pilot.seconds(scale, 1))
    step = (
        f"train {pilot.base} on {run.teacher_tokens:,} tokens, {scale} times the pilot's: "
        f"{run.words}. Even at the pilot's gain, that time is won back after serving "
        f"{larger.tokens_to_repay() or 0:,.0f} tokens"
    )
    return Training.of(TrainCause.ABOVE_BAR, reason, step, run)


def _what_must_change(case: Case, thresholds: PilotThresholds, rise: float | None) -> str:
    candidate, slope = case.candidate, case.trend.slope or 0.0
    step = "outputs would have to grow longer, or prompts shorter"
    if needed := candidate.tokens_per_pass_for(thresholds.min_gain):
        step = (
            f"it would need {needed:.2f} tokens a pass in place of "
            f"{candidate.tokens_per_pass:.2f}, or cheaper guesses"
        )
    if rise is None or rise < thresholds.steep_rise or slope <= 0:
        return f"{step}; look for a new hypothesis, not a longer run"
    return f"{step}. It still learns, so more data than pilot.plan.max_scale allows might do"


def _cheapest_pilot(outlook: Outlook, pilot: Pilot, bar: float, found: str) -> Training:
    """The cheapest that should settle it. Failing that, the smallest that could reach the bar,
    or else the largest that the curve speaks for.
    """
    doubled = (2**power for power in range(outlook.horizon.bit_length()))
    scales = sorted({*doubled, outlook.horizon})
    mores = [more for more in _MORE_PROMPTS if pilot.has_prompts(more)]
    runs = sorted(itertools.product(scales, mores), key=lambda one: pilot.seconds(*one))
    settling = (one for one in runs if outlook.lowest(*one) >= bar or outlook.highest(*one) < bar)
    hopeful = next(((one, mores[-1]) for one in scales if outlook.span(one)[1] >= bar), None)
    settles = next(settling, None)
    scale, more = settles or hopeful or (scales[-1], 1)
    if scale == more == 1:
        if len(scales) == 1 or outlook.slope + outlook.margin <= 0:
            return Training.of(TrainCause.UNSETTLED, found, _MORE_TRAFFIC)
        scale = scales[1]
    run = pilot.again(scale, more)
    parts = []
    if scale > 1:
        parts.append(f"train on {run.teacher_tokens:,} tokens, {scale:,} times as many")
    if more > 1:
        parts.append(f"time {run.prompts} test prompts in place of {pilot.prompts}")
    aim = "the cheapest pilot that could settle it"
    if not (settles or hopeful):
        aim = (
            "no pilot within the curve's reach is expected to pay; the step that would see further"
        )
    step = f"{aim} is to {' and '.join(parts)}: {run.words}"
    if scale > 1 and (needed := pilot.requests_lacking(scale)):
        step += f". That takes a log of about {needed:,} requests"
    if outlook.horizon > 1:
        change, margin = math.expm1(outlook.slope), math.expm1(outlook.margin)
        found += f"; each doubling of its data changes its speed by {change:+.1%} (± {margin:.1%})"
    return Training.of(TrainCause.UNSETTLED, found, step, run)
