"""Run one case and judge it: tokens, logits, state and rounds."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from draftgate.backends.protocol import Query
from draftgate.decoding.trace import Result
from draftgate.errors import DraftgateError
from draftgate.measure.ruling import Ruling
from draftgate.stats.regret import Limits
from draftgate.subjects.engine.audit import Audit
from draftgate.subjects.engine.verifier.audit import (
    Plan,
    choice_faults,
    history_faults,
    round_faults,
    state_faults,
)
from draftgate.subjects.engine.verifier.cases import Case, Scripted, required_rounds
from draftgate.subjects.engine.verifier.probe import Probe
from draftgate.subjects.engine.verifier.records import (
    Check,
    GateRecord,
    MismatchRow,
    OutputRow,
    RoundingRow,
    RoundRow,
    Status,
)
from draftgate.subjects.engine.verifier.reference import Reference
from draftgate.subjects.engine.verifier.schedules import SCHEDULES, Player
from draftgate.subjects.engine.verifier.verdict import FIXTURES
from draftgate.targets.protocol import Target
from draftgate.targets.reuse import ReusingTarget


@dataclass(slots=True)
class Trial:
    """The cases of one fixture on one prompt. Their rows go into `record`."""

    target: Target
    reference: Reference
    limits: Limits
    record: GateRecord
    fixture: str
    prompt_id: str
    _errors: list[float] = field(default_factory=list)

    def note(self, case: str, status: Status, detail: str, rounds: int = 0) -> None:
        errors, self._errors = self._errors, []
        where = self.fixture, case, FIXTURES[self.fixture], self.prompt_id
        worst = max(errors, default=None)
        self.record.checks.append(Check(*where, status, detail, rounds, len(errors), worst))

    def run(self, case: Case) -> None:
        if case.refusal:
            self._expect_refusal(case)
            return
        plans = [self._plan(case, job) for job in case.jobs]
        if case.needs and not any(map(case.needs, plans[0].rounds)):
            self.note(case.name, "not_applicable", "the output or the cap is too short for this")
            return
        results, rulings, faults = self._play(case, plans)
        for request, played in enumerate(zip(plans, results, rulings, strict=True)):
            self._keep(case, request, *played)
        rounded = [one for one in rulings if one.identity == "near_tie"]
        if rounded and not faults:
            # A near tie derails the script. One that follows the target still tests the rounds.
            plans = [self._plan(case, p.job, r) for p, r in zip(plans, results, strict=True)]
            faults = self._play(case, plans)[2]

        rounds = [traced for result in results for traced in result.rounds]
        if faults:
            self.note(case.name, "failed", "; ".join(faults[:3]), len(rounds))
        elif rounded:
            count = sum(len(one.divergences) for one in rounded)
            largest = max(one.largest_regret or 0.0 for one in rounded)
            detail = f"rounding changed {count} of its tokens, at a regret of {largest:.3g} at most"
            self.note(case.name, "near_tie", detail, len(rounds))
        else:
            accepted, drafted = sum(r.accepted for r in rounds), sum(r.drafted for r in rounds)
            detail = "; ".join(filter(None, [f"accepted {accepted} of {drafted}", case.remark]))
            self.note(case.name, "passed", detail, len(rounds))

    def _plan(self, case: Case, job: Scripted, follow: Result | None = None) -> Plan:
        limit = case.limits.get("context_limit", self.target.info.context_limit)
        room = job.budget if limit is None else min(job.budget, limit - len(job.prompt))
        eos = case.settings.get("eos_token_id", self.reference.model.generation_config.eos_token_id)
        eos_ids = [eos] if isinstance(eos, int) else list(eos or ())
        output = self.reference.tokens(job.prompt, room, case.settings)
        if follow:
            output = follow.tokens
            if follow.stop_reason == "cancelled" and (left := room - len(output)):
                output = output + self.reference.tokens([*job.prompt, *output], left, case.settings)
        rounds = required_rounds(job, output, room, eos_ids, self.target.info.vocab_size)
        return Plan(job, room, eos_ids, output, rounds)

    def _play(self, case: Case, plans: list[Plan]) -> tuple[list[Result], list[Ruling], list[str]]:
        target = ReusingTarget(self.target, case.reuse_bytes) if case.reuses else self.target
        probe = Probe(target, case)
        players = [Player(plan.job, plan.output, probe.info.vocab_size) for plan in plans]
        results = SCHEDULES[case.schedule](probe, players)
        audit = Audit(probe, lambda: self.reference.model, self.limits.regret)
        rulings, faults, allowed = list[Ruling](), list[str](), self.limits.row
        for plan, player, result, session in zip(
            plans, players, results, probe.sessions, strict=True
        ):
            query, cut = Query(plan.job.prompt, plan.room), result.stop_reason == "cancelled"
            rulings.append(ruling := audit.judge(query, result.tokens, plan.tokens, cut=cut))
            if ruling.breach:
                faults.append(f"tokens: {ruling.breach}")
            elif ruling.divergences:
                faults += choice_faults(probe, plan.job, result, session)
            errors = self.reference.logit_errors(session.scored)
            self._errors += errors
            if (worst := max(errors)) > allowed:
                position = len(session.scored[errors.index(worst)][0]) - 1
                faults.append(
                    f"logits: a row at position {position} is {worst:.3g} from an uncached "
                    f"forward, and the limit is {allowed:.3g}"
                )
            if len(result.tokens) > plan.room:
                faults.append(f"tokens: {len(result.tokens)} overrun a budget of {plan.room}")
            faults += state_faults(plan.job, result, session)
            faults += history_faults(player, result)
            faults += round_faults(plan, result, bool(probe.generation_config.stop_strings))
        faults += self._reuse_faults(case, probe)
        shared = any(traced.batch > 1 for result in results for traced in result.rounds)
        if FIXTURES[self.fixture] == "batch" and not shared:
            faults.append("rounds: no verify pass was shared")
        return results, rulings, faults

    def _reuse_faults(self, case: Case, probe: Probe) -> Iterator[str]:
        for wanted, session in zip(case.reuses, probe.sessions, strict=False):
            prompt, logits = session.scored[0]
            if (taken := session.inner.reused) != wanted:
                yield f"state: {taken} tokens of a prompt were reused, and {wanted} should be"
            native = self.target.info.kernels.startswith("native")
            if native and not logits.equal(self.target.prefill(prompt, 0)[1]):
                yield "state: the logits after a reused prefix are not the bits of a whole prefill"

    def _keep(self, case: Case, request: int, plan: Plan, result: Result, ruling: Ruling) -> None:
        where: dict[str, Any] = {"fixture": self.fixture, "case": case.name}
        where |= {"prompt_id": self.prompt_id, "request": request}
        self.record.outputs.append(
            OutputRow(plan.tokens, result.tokens, result.stop_reason, **where)
        )
        self.record.rounds.extend(
            RoundRow(**asdict(traced), **where, index=at) for at, traced in enumerate(result.rounds)
        )
        for one in ruling.divergences:
            self.record.mismatches.append(MismatchRow(**where, **asdict(one)))
            if one.near_tie:
                self.record.roundings.append(RoundingRow(one.position, one.margin or 0.0, **where))

    def _expect_refusal(self, case: Case) -> None:
        probe = Probe(self.target, case)
        players = [Player(job, (), probe.info.vocab_size) for job in case.jobs]
        try:
            SCHEDULES[case.schedule](probe, players)
        except DraftgateError as error:
            if case.refusal in str(error) and not probe.sessions:
                self.note(case.name, "passed", "refused by name, before any work")
                return
        self.note(case.name, "failed", f"refusal: {case.refusal} was not refused before any work")
