"""Time each arm that passed its gate against the ordinary server, or against its old build."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from operator import ne
from time import monotonic
from typing import cast

import numpy as np
import pandas as pd

from draftgate.backends.protocol import Query
from draftgate.backends.servers.answers import Answer
from draftgate.decoding.trace import Result
from draftgate.evidence.job import Job
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.measure.ruling import RAN_ON, REFUSED, SAMPLED, Ruling
from draftgate.measure.timer import Call
from draftgate.settings.server import ORDINARY
from draftgate.stats.credit import credited_rows
from draftgate.stats.outcomes import Cause
from draftgate.stats.slowdown import CAUGHT, LOOKS, Outcome, slowdown
from draftgate.study.audited import faults_in
from draftgate.study.clock import seconds_left
from draftgate.study.prompts import Encoded, prompts_of
from draftgate.study.records import Requests
from draftgate.study.sample import Sample
from draftgate.study.stopping import MOST_RESENT
from draftgate.study.timer import Visit, paired_timer, unrepeated
from draftgate.subjects.server.audit.promises import promises_of
from draftgate.subjects.server.audit.referee import sides_of
from draftgate.subjects.server.gate.memory import REPEATED, Repeated, repeated
from draftgate.subjects.server.gate.reference import kept_promises
from draftgate.subjects.server.records import ArmCheck, Check, CheckJob, Gate, endpoints_of
from draftgate.subjects.server.subject import ServerSubject, with_prefill
from draftgate.subjects.server.workload import PROBES


@dataclass(frozen=True, slots=True)
class LostPromise:
    arm: str
    way: str  # The route and the field that ask for it.


@dataclass(frozen=True, slots=True)
class Twin:
    arm: str
    prompt_id: str
    changed: bool  # From the old build's answer.


LOST, TWINS = Table("lost_promises", LostPromise), Table("twins", Twin)
_LEAST_COMPARED, _TWIN_TOKENS = 8, 48
_CACHE_BLOCK = 16  # Tokens. A cache may leave so many of a prompt to be read again.
_OLD_BUILD_LEARNS = (
    "it is slower, but the old build's drafter learns, and may know these answers from its "
    "service; give --against its command, and not its URL"
)


class _Checked(ServerSubject):
    def audit(
        self, arm: str, query: Query, actual: Result, others: Mapping[str, Result], *, closely: bool
    ) -> Ruling:
        """A new build may round or word a prompt otherwise, so a mere change is no fault."""
        if ORDINARY in others:
            return super().audit(arm, query, actual, others, closely=closely)
        base = self.job.settings(CheckJob).bases.get(arm)
        if not base:
            return SAMPLED
        new, old = (cast(Answer, side).seen for side in (actual, others[base]))
        pairs = not query.sampling.temperature or self.fleet.dialect.SEED_IS_FREE
        if pairs and (new.text, new.reason) == (old.text, old.reason):
            return Ruling("identical")
        ruling = self.judge(arm, query, actual, self.backend(ORDINARY).answer(query))
        if ruling.breach:
            return ruling
        if not pairs:
            return replace(ruling, identity="sampled")
        # Only the outputs that changed come here, so they say nothing of a rate of differences.
        return Ruling("unpaired", sides=sides_of(new, old))

    def evened(self, calls: dict[str, list[Call]]) -> dict[str, list[Call]]:
        """A server that stays up may hold a whole prompt from a check that we have no record of."""
        calls = super().evened(calls)
        for own, rival in permutations(calls, 2):
            if self.fleet.endpoints[own].url:
                calls[own] = [
                    with_prefill(call, other) if _was_held(call) > _was_held(other) else call
                    for call, other in zip(calls[own], calls[rival], strict=True)
                ]
        return calls

    def unsent_first(self, arms: Sequence[str], prompts: list[Encoded]) -> list[Encoded]:
        sent = {one.document for one in prompts if self.senders(arms, one.tokens)}
        return sorted(prompts, key=lambda one: one.document in sent)

    def lost_promises(self, arm: str, base: str) -> Iterator[LostPromise]:
        """The gate cannot see these, since it holds an arm to the new ordinary server."""
        probes = self.job.upstream("workload").rows(PROBES.name, Encoded)
        queries = (probe.query(self.job.settings(Requests).decoding) for probe in probes)
        requests = [query.request for query in queries if query.request]
        reference = self.job.summary_of(Gate).reference
        unkept = [
            one
            for one in requests
            if {*promises_of(one).values()} - {*(reference.keeps if reference else ())}
        ]
        if unkept and base != ORDINARY:
            old, new = ({*kept_promises(self.backend(name), unkept)} for name in (base, arm))
            yield from (LostPromise(arm, way) for way in sorted(old - new))

    def twins(self, arm: str, base: str, prompts: Sequence[Encoded]) -> Iterator[Twin]:
        """Two samples differ as a rule, so these are asked again, greedily."""
        queries = (prompt.query(self.job.settings(Requests).decoding) for prompt in prompts)
        requests = [one.request.twin().with_budget(_TWIN_TOKENS) for one in queries if one.request]
        old, new = (
            [self.backend(name).complete(one).text for one in requests] for name in (base, arm)
        )
        return map(Twin, [arm] * len(old), [one.prompt_id for one in prompts], map(ne, old, new))

    def release(self, *names: str) -> None:
        for name in {*names} - {ORDINARY}:
            self.fleet.release(name)


def _was_held(call: Call) -> bool:
    answer = cast(Answer, call.result)
    return (answer.reused_tokens or 0) >= max(1, (answer.seen.prompt_tokens or 0) - _CACHE_BLOCK)


def _bases(evidence: Evidence) -> dict[str, str]:
    passed, bases = evidence.summary_of(Gate).passed, evidence.settings(CheckJob).bases
    return {arm: bases[arm] for arm in passed if arm in bases}


def measure(job: Job) -> None:
    sample, test = Sample.of(job), {one.prompt_id: one for one in prompts_of(job, "test")}
    until, lost = monotonic() + seconds_left(job), list[LostPromise]()
    twins, old_builds = list[Twin](), list[Repeated]()
    with _Checked(job) as subject, paired_timer(subject, [], None) as timer:
        for arm, base in _bases(job).items():
            drawn = [test[one.prompt_id] for one in sample.prompts]
            order = subject.unsent_first([base, arm], unrepeated(subject, [base, arm], drawn))
            documents, done = [*dict.fromkeys(prompt.document for prompt in order)], 0
            for look in LOOKS:
                job.say(f"times {arm} against {base}, on {min(look, len(documents))} documents")
                prompts = [one for one in order if one.document in documents[done:look]]
                for block in subject.blocks(prompts):
                    timer.time(Visit(block, [[base, arm]]))
                done, found = look, _checked(job, timer.requests, arm)
                is_open = found.outcome is Outcome.CANNOT_TELL
                if not is_open or done >= len(documents) or monotonic() > until:
                    break
            lost += subject.lost_promises(arm, base)
            if base != ORDINARY and found.compared < _LEAST_COMPARED:
                twins += subject.twins(arm, base, order[: _LEAST_COMPARED - found.compared])
            old = subject.fleet.endpoints[base]
            if base != ORDINARY and old.url and old.remembers and found.outcome is Outcome.FAILED:
                old_builds.append(repeated(base, subject.fleet.server(base)))
            subject.release(arm, base)
    job.write(LOST, lost)
    job.write(TWINS, twins)
    job.write(REPEATED, old_builds)


def derive(evidence: Evidence) -> Findings:
    requests, lost = evidence.frame("requests"), evidence.rows(LOST.name, LostPromise)
    twins = evidence.rows(TWINS.name, Twin)
    learners = {one.arm for one in evidence.rows(REPEATED.name, Repeated) if one.learns}
    arms = {
        arm: _checked(evidence, requests, arm, lost, twins, base_learns=base in learners)
        for arm, base in _bases(evidence).items()
    }
    reason = "; ".join(f"{arm}: {one.reason}" for arm, one in arms.items())
    return Findings("passed", reason, Check(arms=arms), faults=faults_in(evidence))


def _checked(
    evidence: Evidence,
    requests: pd.DataFrame,
    arm: str,
    lost: Sequence[LostPromise] = (),
    twins: Sequence[Twin] = (),
    *,
    base_learns: bool = False,
) -> ArmCheck:
    asked, bases = evidence.settings(CheckJob), _bases(evidence)
    rows = requests[requests["condition"] == "measured"]
    rows = rows.set_index(rows["request"].str.partition("/")[0]) if len(rows) else rows
    own = rows[rows["arm"] == arm]
    base = rows[rows["arm"] == bases[arm]].reindex(own.index)
    refused = (own["stop_reason"] == REFUSED) & (base["stop_reason"] != REFUSED)
    regressions = [f"{one.way} is no longer enforced" for one in lost if one.arm == arm]
    regressions += [f"{refused.sum()} more requests are refused"] if refused.any() else []
    timed = (own["stop_reason"] != REFUSED) & ~base["stop_reason"].isin([REFUSED, RAN_ON])
    outcome, speed = slowdown(_totals(own[timed], base[timed]), asked.tolerance, len(bases))
    reason = {
        Outcome.PASSED: f"a slowdown of {max(CAUGHT - 1, asked.tolerance):.0%} is ruled out",
        Outcome.FAILED: f"it is surely more than {asked.tolerance:.0%} slower",
        Outcome.CANNOT_TELL: "the timings are too few or too noisy to rule out a slowdown",
    }[outcome]
    other_cores = own["other_cores"].mean()
    # Other clients of an old build would flatter the new one.
    may_mislead = outcome is Outcome.FAILED or endpoints_of(evidence)[bases[arm]].url
    if may_mislead and other_cores > asked.max_contention:
        outcome, reason = Outcome.CANNOT_TELL, Cause.CONTENTION.sentence(other_cores=other_cores)
    elif outcome is Outcome.FAILED and base_learns:
        outcome, reason = Outcome.CANNOT_TELL, _OLD_BUILD_LEARNS
    resent = requests[(requests["arm"] == arm) & (requests["condition"] == "retried")]
    if (share := len(resent) / max(1, len(resent) + len(own))) > MOST_RESENT:
        outcome, reason = Outcome.CANNOT_TELL, Cause.RESENT.sentence(resent=share)
    elif own["sent_before"].any():
        outcome, reason = Outcome.CANNOT_TELL, Cause.REMEMBERED.sentence()
    if len(resent):
        own_tries = (resent["tries"] > 1).sum()
        reason += f"; requests that were sent again: {len(resent)}, and {own_tries} to this arm"
    changed = [identity != "identical" for identity in own["identity"] if identity != "sampled"]
    changed += [one.changed for one in twins if one.arm == arm]
    return ArmCheck(
        outcome=outcome,
        reason=reason,
        speed=speed,
        documents=own.loc[timed, "document"].nunique(),
        compared=len(changed),
        changed=sum(changed),
        regressions=regressions,
    )


def _totals(own: pd.DataFrame, base: pd.DataFrame) -> np.ndarray:
    tokens = credited_rows(own, base)
    pairs = np.column_stack([tokens, own["total_ms"], base["output_tokens"], base["total_ms"]])
    return pd.DataFrame(pairs).groupby(own["document"].to_numpy()).sum().to_numpy(float)
