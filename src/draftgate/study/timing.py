"""Time the chosen arm on the test split, until its verdict is settled or the budget ends."""

import math
from collections.abc import Sequence
from dataclasses import replace
from time import monotonic

import pandas as pd

from draftgate.evidence.job import Job
from draftgate.evidence.view import Evidence, Findings
from draftgate.host.progress import track
from draftgate.settings.server import ORDINARY
from draftgate.stats.outcomes import Cause, Serve
from draftgate.study.audited import timed_findings, timed_summary
from draftgate.study.clock import SITTINGS, Sitting, earlier_timing, seconds_left
from draftgate.study.load import reserved_s
from draftgate.study.pairs import Pairs
from draftgate.study.prompts import prompts_of
from draftgate.study.reading import retimed
from draftgate.study.records import OnSubject, Requests, TimingJob, Workload
from draftgate.study.sample import Sample
from draftgate.study.stopping import StoppingRule
from draftgate.study.subject import Subject, choice_of, open_subject
from draftgate.study.timed_rows import drafter_and_cap
from draftgate.study.timer import Visit, paired_timer, unrepeated
from draftgate.study.verdicts import Judged, ServingRow, Stalls


class _Timing:
    """What is declared before the first request."""

    def __init__(self, evidence: Evidence) -> None:
        self._settings = settings = evidence.settings(TimingJob)
        self.sample, self.choice = Sample.of(evidence), choice_of(evidence)
        self._before, self.timed_before = [], 0
        if settings.timed_before:
            self._before = [evidence.upstream(settings.timed_before).frame("requests")]
            self.timed_before = self.draws(self.pairs())

    def rule(self, first_look: int, sittings: Sequence[Sitting]) -> StoppingRule:
        stops = [one.draws for one in sittings if one.cut_short]
        return StoppingRule(self.sample, self._settings, first_look, stops)

    def draws(self, pairs: Pairs) -> int:
        return len({*self.sample.draw_of[pairs.places]})

    def requests(self, *own: pd.DataFrame) -> pd.DataFrame:
        frames = [*self._before, *own]
        return pd.concat([one for one in frames if len(one)] or frames, ignore_index=True)

    def pairs(self, *own: pd.DataFrame) -> Pairs:
        return Pairs.of(self.requests(*own), self.sample, self.choice)


def measure(job: Job) -> None:
    timing, test = _Timing(job), {prompt.prompt_id: prompt for prompt in prompts_of(job, "test")}
    order = [test[listed.prompt_id] for listed in timing.sample.prompts]
    arms = [ORDINARY, *map(timing.choice.arm_for, timing.sample.strata)]
    warmups, began = job.settings(OnSubject).warmups, monotonic()
    earlier = earlier_timing(job) if job.settings(TimingJob).minutes else None
    sittings = earlier.rows(SITTINGS.name, Sitting) if earlier else []
    earlier_s = earlier.manifest.seconds + sittings[-1].earlier_s if earlier else 0.0
    with open_subject(job) as subject, paired_timer(subject, arms, warmups) as timer:
        usable = {prompt.prompt_id for prompt in unrepeated(subject, arms, order)}
        left_s = seconds_left(job) - earlier_s - reserved_s(subject)
        first_look = sittings[0].first_look if sittings else _first_look(timing, subject, left_s)
        rule, cut_short = timing.rule(first_look, sittings), False
        if earlier:
            timer.go_on_from(earlier)
        elif subject.spares_starts and math.isfinite(left_s):
            left_s = 0.0  # The first look has all the time. Another would take more starts.

        def seconds_to_go() -> float:
            return left_s - (monotonic() - began) - sum(one.seconds for one in job.earlier_shards)

        def time(places: Sequence[int], most_ms: float, *, again: bool = False) -> Pairs:
            nonlocal cut_short
            prompts = [order[place] for place in places if order[place].prompt_id in usable]
            if subject.spares_starts and math.isfinite(most_ms):  # They are one block.
                fitting = 0 if cut_short else _fitting(subject, len(prompts), seconds_to_go())
                cut_short, prompts = cut_short or fitting < len(prompts), prompts[:fitting]
            blocks = [*subject.blocks(prompts)] if not again or subject.can_retime(arms) else []
            until_ms = _spent_ms(timer.requests) + most_ms
            for block in track(blocks, job.ingredients.job):
                so_far = timer.requests
                if _spent_ms(so_far) >= until_ms or (so_far["identity"] == "mismatch").any():
                    break
                if math.isfinite(most_ms) and seconds_to_go() < 0:
                    cut_short = True
                    break
                pair = [ORDINARY, timing.choice.arm_for(block[0].stratum)]
                timer.time(Visit(block, [pair], "retimed" if again else "measured"))
            return timing.pairs(timer.requests)

        draws = timing.draws(rule.run(time, timing.pairs(timer.requests)))
    job.write(SITTINGS, [*sittings, Sitting(first_look, draws, cut_short, earlier_s)])


def _first_look(timing: _Timing, subject: Subject, seconds: float) -> int:
    """Where each look takes several starts, the first is as large as the time allows."""
    if not subject.spares_starts:
        return timing.timed_before
    draws = timing.sample.draw_of
    return len({*draws[: _fitting(subject, len(draws), seconds)]})


def _fitting(subject: Subject, most: int, seconds: float) -> int:
    return sum(subject.expected_s(count + 1) <= seconds for count in range(most))


def _spent_ms(requests: pd.DataFrame) -> float:
    """As the rule counts it: warm-ups and second timings take nothing from a budget."""
    return float(
        requests.loc[requests["condition"].isin(["measured", "retried"]), "total_ms"].sum()
    )


def derive(evidence: Evidence) -> Findings:
    if (found := timed_findings(evidence)).verdict == "failed":
        return found
    timing, own = _Timing(evidence), evidence.frame("requests")
    requests, pairs, choice = timing.requests(own), timing.pairs(own), timing.choice
    sittings = evidence.rows(SITTINGS.name, Sitting)
    rule = timing.rule(sittings[0].first_look, sittings)
    serving = [_of_arm(row, choice.arm_for(row.stratum)) for row in rule.strata(pairs)]
    arms = {choice.arm_for(row.stratum) for row in serving}
    overall = _of_arm(rule.overall(pairs), arms.pop() if len(arms) == 1 else "")
    strata = set(evidence.upstream(Workload.JOB).frame("mix")["stratum"])
    serving += [
        ServingRow(name, Serve.INCONCLUSIVE, "it has no test prompts", Cause.NOT_TIMED)
        for name in strata.difference(timing.sample.strata)
    ]
    on_arm, on_ordinary = (
        [timing.sample.prompts[place].prompt_id for place in pairs.places[side]]
        for side in pairs.stalled.T
    )
    timed = timed_summary(evidence, requests)
    answered = 1 - _refused_share(requests, timing.sample)
    covered = round((evidence.summary_of(Workload).covered or 0.0) * answered, 6)
    is_ours = evidence.settings(Requests).decoding.has_default_budget
    summary = Judged(
        **dict(timed),
        covered=covered,
        cut_short=is_ours and 2 * timed.ended_at_budget > timed.prompts,
        overall=overall,
        serving=sorted(serving, key=lambda row: row.stratum),
        retimed=retimed(requests, choice),
        stalls=Stalls(arm=on_arm, ordinary=on_ordinary, counted=pairs.stalls_recur),
    )
    return Findings("passed", summary.claim, summary)


def _refused_share(requests: pd.DataFrame, sample: Sample) -> float:
    """Of the traffic. Each request that was sent stands for as much of it as in the verdict."""
    refused = (requests["condition"] == "refused").groupby(requests["prompt_id"]).any()
    places = [at for at, one in enumerate(sample.prompts) if one.prompt_id in refused.index]
    if not refused.any():
        return 0.0
    by_draw = refused[[sample.prompts[at].prompt_id for at in places]].groupby(
        sample.draw_of[places]
    )
    shares = by_draw.mean()
    weights = sample.weighed(shares.index.to_numpy(), shares.to_numpy()[:, None]).weights
    return float(weights @ shares.to_numpy() / weights.sum())


def _of_arm(row: ServingRow, arm: str) -> ServingRow:
    drafter, cap = drafter_and_cap(arm)
    return replace(row, drafter=drafter, cap=cap)
