"""A server's search and its causes, in sentences: what was covered, and why it does not pay."""

from collections import defaultdict
from collections.abc import Iterator

from draftgate.report.text import several, share, times
from draftgate.settings.server import YOURS
from draftgate.stats.outcomes import ArmOutcome, Serve
from draftgate.study.verdicts import Decision, Searched, Spent

_MUCH_PREFILL, _FEW_DRAFTS = 0.25, 0.25


def coverage(searched: Searched) -> Iterator[str]:
    settings = several(sum(searched.methods.values()), "setting")
    methods = "; ".join(sorted(searched.methods))
    yield f"Searched: {settings} of {methods}. {searched.raced} ran live."
    by_reason = defaultdict[str, list[str]](list)
    for what, why in searched.not_searched.items():
        by_reason[why].append(what)
    if reasons := [f"{', '.join(names)} ({why})" for why, names in by_reason.items()]:
        yield f"Not searched: {'; '.join(reasons)}."


def why_it_gains_little(spent: Spent) -> str:
    causes = []
    if spent.prefill_share >= _MUCH_PREFILL:
        causes.append(
            f"prefill is {share(spent.prefill_share)} of the time, and no draft shortens it"
        )
    if spent.arm_ms[0] - spent.ordinary_ms[0] > 0.05 * sum(spent.ordinary_ms):
        causes.append(
            f"the first token takes {times(spent.arm_ms[0] / spent.ordinary_ms[0])} as long"
        )
    if spent.drafted_share is not None and spent.drafted_share < _FEW_DRAFTS:
        drafted = several(round(100 * spent.drafted_share), "token")
        causes.append(f"it drafts only {drafted} for 100 of output")
    if spent.hit_rate is not None and spent.token_steps is not None:
        cost = f"a drafted token costs {spent.token_steps:.2f} of a step"
        needed = f"more than {share(spent.token_steps)} must be accepted"
        causes.append(
            f"{cost}, so it saves nothing even if it is accepted"
            if spent.token_steps >= 1
            else f"{cost}, so {needed}, and {share(spent.hit_rate)} are"
        )
    return f"Why: {'; '.join(causes)}." if causes else ""


def keeps_own_setting(decision: Decision) -> bool | None:
    """None if the user's command does not speculate, or the verdict is open."""
    if YOURS not in decision.arms or not decision.overall:
        return None
    if decision.arms[YOURS] is ArmOutcome.FAULT:
        return False
    if decision.overall.verdict is Serve.INCONCLUSIVE:
        return None
    return decision.arm == YOURS and decision.overall.verdict is Serve.ON


def about_own_setting(decision: Decision) -> str:
    if YOURS not in decision.arms or not decision.overall:
        return ""
    lead, keeps = "Your command already speculates", keeps_own_setting(decision)
    if decision.arms[YOURS] is ArmOutcome.FAULT:
        return f"{lead}, and gave wrong outputs: take that setting out."
    if keeps is None:
        return f"{lead}, and this study cannot say whether to keep that setting."
    if keeps:
        return f"{lead}: keep that setting."
    if decision.overall.verdict is Serve.OFF:
        return f"{lead}: take that setting out, as not even the best one pays."
    cause = {
        ArmOutcome.NO_DRAFTS: "it never drafted",
        ArmOutcome.UNEXPLAINED: "its outputs changed where nothing shows why",
    }.get(decision.arms[YOURS], "another did better on the tune split")
    return f"{lead}: replace that setting, as {cause}."
