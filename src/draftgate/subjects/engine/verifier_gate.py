"""SD-0: does the greedy verifier reproduce the framework's own decoder, on this target?"""

import math

from draftgate.evidence.job import Job
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.stats.outcomes import Correct
from draftgate.stats.regret import Limits, Noise
from draftgate.study.prompts import prompts_of, spread
from draftgate.subjects.engine.records import ENGINE, OnTarget, VerifierGate, VerifierJob
from draftgate.subjects.engine.target import open_reference, open_target
from draftgate.subjects.engine.verifier.records import (
    Check,
    MismatchRow,
    OutputRow,
    RoundingRow,
    RoundRow,
)
from draftgate.subjects.engine.verifier.run import NOISE_CASE, run_gate
from draftgate.subjects.engine.verifier.verdict import verdict
from draftgate.targets.reuse import ReusingTarget

CHECKS = Table("checks", Check)
ROUNDS = Table("rounds", RoundRow)
MISMATCHES = Table("mismatches", MismatchRow, private=True)
OUTPUTS = Table("outputs", OutputRow, private=True)
NOISE = Table("noise", Noise)
ROUNDINGS = Table("roundings", RoundingRow)


def measure(job: Job) -> None:
    settings = job.settings(VerifierJob).verifier
    prompts = spread(prompts_of(job, "tune"), settings.prompts)
    target, reuses = open_target(job), job.settings(VerifierJob).prompt_reuse
    if reuses:
        ReusingTarget(target, 0)  # An engine without it is refused, and fails no check.
    record = run_gate(
        target,
        open_reference(job),
        {prompt.prompt_id: prompt.tokens for prompt in prompts},
        max_new_tokens=settings.max_new_tokens,
        max_draft=settings.max_draft,
        prompt_reuse=reuses,
        noise_multiple=settings.noise_multiple,
        ceiling=settings.ceiling,
    )
    job.write(NOISE, record.noise)
    job.write(ROUNDINGS, record.roundings)
    job.write(CHECKS, record.checks)
    job.write(ROUNDS, record.rounds)
    job.write(MISMATCHES, record.mismatches)
    job.write(OUTPUTS, record.outputs)


def derive(evidence: Evidence) -> Findings:
    settings = evidence.settings(VerifierJob).verifier
    dtype = evidence.settings(OnTarget).engine.dtype
    checks, noises = evidence.rows("checks", Check), evidence.rows("noise", Noise)
    regrets = [row.regret for row in evidence.rows("roundings", RoundingRow)]
    limits = Limits.of(noises, dtype, settings.noise_multiple)
    outcome = verdict(checks, settings.allows_rounding(dtype))
    errors = [check.max_logit_error for check in checks if check.max_logit_error is not None]
    failed = sum(check.status == "failed" for check in checks)
    blind = limits.blind(settings.ceiling)
    unheard = any(check.case == NOISE_CASE for check in checks)
    found = Correct.FAULT if failed else Correct.ROUNDING if regrets else Correct.IDENTICAL
    if unheard or (found is Correct.IDENTICAL and not outcome.passed):
        found = Correct.CANNOT_TELL
    summary = VerifierGate(
        outcome=found.replace("_", " "),
        correct=found,
        modes=list(outcome.modes),
        checks=len(checks),
        failed=failed,
        near_ties=sum(check.status == "near_tie" for check in checks),
        rounds=sum(check.rounds for check in checks),
        logit_rows=sum(check.logit_rows for check in checks),
        max_logit_error=_finite(max(errors, default=None)),
        rounded_tokens=len(regrets),
        largest_regret=max(regrets, default=None),
        noise=_finite(max((one.nats for one in noises), default=None)),
        noise_samples=len(noises),
        limit=_finite(limits.regret),
        row_limit=_finite(limits.row),
    )
    reason = blind or outcome.reason
    if outcome.passed and regrets:
        reason += (
            f"; rounding changed {len(regrets)} of their tokens, by {max(regrets):.2g} nats at "
            f"most (limit {limits.regret:.2g})"
        )
    faults = {ENGINE: reason} if found is Correct.FAULT else {}
    return Findings("passed" if outcome.passed else "failed", reason, summary, faults=faults)


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
