"""The training answer of a server study that has trained nothing."""

from draftgate.report.blocks import Answer
from draftgate.report.text import several, times
from draftgate.stats.outcomes import Train
from draftgate.study.verdicts import Headroom, Need

# The first token of a draft, in the sources that docs/reference/pilot.md names.
PUBLISHED = (0.59, 0.71)


def without_a_pilot(question: str, found: Headroom, *, shows_ids: bool) -> Answer:
    if not found.is_quiet:
        text = "Other work spoilt the timings, so they do not show what a drafter would need."
        return Answer(question, found.verdict, text)
    bar = f"{times(found.min_gain)} the speed of the best setting that needs no training"
    if found.verdict is Train.NO_GO:
        most = max(need.most or 0.0 for need in found.needs)
        loads = " or ".join(map(_load, found.needs))
        text = (
            f"No, do not train one. To be worth it, it would have to give {bar}. Even one that "
            f"is always right, and takes no time, would give {times(most)} at most {loads}."
        )
        return Answer(question, found.verdict, text)
    needs = "; ".join(f"{_load(need)}, {_must(need)}" for need in found.needs)
    text = (
        f"Only a trial of training can tell. To give {bar}: {needs}. Published EAGLE-3 heads "
        f"reach {PUBLISHED[0]:.0%} to {PUBLISHED[1]:.0%}{_outlook(found)}."
    )
    caveats = []
    if not found.rows_measured:
        caveats.append("No free drafts were counted, so a drafted token is priced as a prompt's.")
    if (found.at_once or 0) > found.needs[-1].clients + 1:
        caveats.append(
            f"Your log has {found.at_once:.0f} requests in the server at a time, where a drafter "
            "may need more. To try that load, set decision.clients."
        )
    command, advice = (
        "draftgate run go_no_go target.model=CHECKPOINT",
        "add the study's settings to",
    )
    if not shows_ids:  # The pilot cannot share prompts with a server that takes only text.
        advice = "leave out the server's settings, and add the workload's to"
    return Answer(question, found.verdict, f"{text} For a trial, {advice}:", caveats, command)


def _load(need: Need) -> str:
    return f"with {several(need.clients, 'request')} at a time"


def _must(need: Need) -> str:
    if need.acceptance is None:
        return f"even a perfect drafter is expected to give only {times(need.perfect)}"
    return f"{need.acceptance:.0%} of its guesses must be accepted, in drafts of {need.length}"


def _outlook(found: Headroom) -> str:
    least = min(1.0 if need.acceptance is None else need.acceptance for need in found.needs)
    return ", so it is unlikely to pay" if least > PUBLISHED[1] else ""
