"""A study's three answers, for a program to read: verdict.json. It holds no private text."""

from typing import Self

from draftgate.evidence.records import Record
from draftgate.report.at_load import headlines
from draftgate.report.basis import Basis
from draftgate.report.searched import keeps_own_setting
from draftgate.settings.server import YOURS
from draftgate.stats.outcomes import ArmOutcome, Correct, Serve, Train
from draftgate.study.verdicts import AtLoad, Decision, Headroom
from draftgate.subjects.server.records import Gate

VERDICT_FILE = "verdict.json"


class Speedup(Record):
    value: float
    low: float | None
    high: float | None


class Capacity(Record):
    """In requests a second."""

    ordinary: float
    arm: float
    within_slo: bool  # Otherwise it is the throughput when saturated.
    at_least: bool  # Saturation was not reached.
    ordinary_interval: tuple[float, float]
    arm_interval: tuple[float, float]
    per_million_tokens: tuple[float | None, float | None] | None  # The ordinary side's first.


class StudyVerdict(Record):
    correct: Correct
    serve: Serve = Serve.INCONCLUSIVE
    train: Train | None = None
    arm: str | None = None
    flags: str | None = None
    speedup: Speedup | None = None
    arms: dict[str, ArmOutcome] = {}
    covered: float | None = None
    considered: int = 0
    searched: dict[str, int] = {}  # Settings, by method.
    not_searched: dict[str, str] = {}  # With the reason.
    keep: bool | None = None  # The setting with which the user's own command speculates.
    capacity: Capacity | None = None
    latency: list[AtLoad] = []  # At the log's arrivals and its peak, or else at random ones.
    headroom: Headroom | None = None  # What a trained drafter would need on a server.
    decided: bool = False  # A serving decision is current.
    approximate: bool = False
    smoke: bool | None = None
    unreached: list[str] = []  # Servers that are down, and may have changed since.
    failed: list[str] = []  # Stages.
    faults: list[str] = []  # The attempts that make `correct` a fault.

    @classmethod
    def of(cls, basis: Basis) -> Self:
        correct, decision = _correct(basis), basis.decision
        train = basis.training.verdict if basis.training else None
        faulty = correct is Correct.FAULT
        undecided = cls(
            correct=correct,
            serve=Serve.OFF if faulty else Serve.INCONCLUSIVE,
            train=Train.INCONCLUSIVE if faulty and train is Train.GO else train,
            arms=basis.arms,
            approximate=_approximate(basis),
            unreached=list(basis.unreached),
            failed=list(basis.failed),
            faults=sorted({fault.attempt for fault in basis.disqualifying}),
        )
        if not decision:
            return undecided
        decided = {
            "serve": Serve.OFF if faulty else _serve(decision),
            "arm": decision.arm,
            "flags": decision.launch.flags if decision.launch else None,
            "speedup": None if faulty else _speedup(decision),
            "covered": decision.covered,
            "considered": decision.considered,
            "searched": decision.searched.methods if decision.searched else {},
            "not_searched": decision.searched.not_searched if decision.searched else {},
            "keep": False
            if basis.arms.get(YOURS) is ArmOutcome.FAULT
            else keeps_own_setting(decision),
            "capacity": None if faulty else _capacity(decision),
            "latency": headlines(decision.traffic) if decision.traffic and not faulty else [],
            "headroom": None if faulty else decision.headroom,
            "decided": True,
            "smoke": decision.smoke,
        }
        if decision.headroom and not train:
            decided["train"] = Train.INCONCLUSIVE if faulty else decision.headroom.verdict
        return undecided.model_copy(update=decided)


def _correct(basis: Basis) -> Correct:
    if basis.disqualifying:
        return Correct.FAULT
    found = [check.correct for check in basis.checks if check.correct]
    if basis.decision:
        found.append(basis.decision.correct)
    elif basis.failed:
        return Correct.CANNOT_TELL
    elif basis.passed(Gate.JOB):
        found += [Correct(outcome) for outcome in basis.arms.values() if outcome.passed]
    if _approximate(basis) or not found:
        found.append(Correct.CANNOT_TELL)
    return Correct.worst(*found)


def _approximate(basis: Basis) -> bool:
    if basis.decision:
        return basis.decision.approximate
    return bool(basis.decoding and basis.decoding.lenience)


def _serve(decision: Decision) -> Serve:
    if decision.overall:
        return decision.overall.verdict
    verdicts = {row.verdict for row in decision.serving}
    return verdicts.pop() if len(verdicts) == 1 else Serve.INCONCLUSIVE


def _speedup(decision: Decision) -> Speedup | None:
    rows = [decision.overall] if decision.overall else decision.serving
    if len(rows) != 1 or rows[0].speedup is None:
        return None
    return Speedup(value=rows[0].speedup, low=rows[0].low, high=rows[0].high)


def _capacity(decision: Decision) -> Capacity | None:
    if not (found := decision.traffic and decision.traffic.capacity):
        return None
    ordinary, arm = found.rates
    return Capacity(
        ordinary=ordinary.value,
        arm=arm.value,
        within_slo=found.within_slo is not None,
        at_least=ordinary.at_least or arm.at_least,
        ordinary_interval=(ordinary.low, ordinary.high),
        arm_interval=(arm.low, arm.high),
        per_million_tokens=found.per_million_tokens,
    )
