"""SD-3: does sampled speculation keep the target's law, and how far from it is lenience?"""

from dataclasses import asdict
from statistics import fmean
from typing import Any

from draftgate.evidence.job import Job
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.study.prompts import prompts_of, spread
from draftgate.subjects.engine.records import (
    ENGINE,
    Approximation,
    StochasticGate,
    StochasticJob,
    StochasticOutcome,
    VerifierJob,
)
from draftgate.subjects.engine.stochastic import records
from draftgate.subjects.engine.stochastic.binomial import POWER
from draftgate.subjects.engine.stochastic.run import run_gate
from draftgate.subjects.engine.stochastic.verdict import verdict
from draftgate.subjects.engine.target import open_certified, open_reference

DECLARED = Table("declared", records.Declared)
_ROWS: dict[str, type] = {
    "plan": records.Planned,
    "exact": records.Enumerated,
    "cells": records.Cell,
    "branches": records.Branches,
    "state": records.StateCheck,
    "lenient": records.LenientDistance,
}


def measure(job: Job) -> None:
    settings = (asked := job.settings(StochasticJob)).stochastic
    verifier = job.gate("verifier_gate").settings(VerifierJob).verifier
    prompts = spread(prompts_of(job, "tune"), settings.prompts)
    record = run_gate(
        open_certified(job),
        open_reference(job),
        {prompt.prompt_id: prompt.tokens for prompt in prompts},
        **asked.sampling.model_dump(),
        draws=settings.draws,
        alpha=settings.alpha,
        seed=asked.seed,
        noise_multiple=verifier.noise_multiple,
        ceiling=verifier.ceiling,
    )
    job.write(DECLARED, [record.declared])
    for name, kind in _ROWS.items():
        job.write(Table(name, kind), getattr(record, name))


def derive(evidence: Evidence) -> Findings:
    (declared,) = evidence.rows(DECLARED.name, records.Declared)
    tables: dict[str, Any] = {name: evidence.rows(name, kind) for name, kind in _ROWS.items()}
    record = records.Record(declared, **tables)
    outcome, policy = verdict(record), _policy(declared)
    if not outcome.passed:
        more = f"; and {len(outcome.failures) - 1} more" if outcome.failures[1:] else ""
        reason = f"{policy}: {outcome.failures[0]}{more}"
        failures = StochasticOutcome(policy=policy, failures=outcome.failures)
        return Findings("failed", reason, failures, faults={ENGINE: reason})
    distances = [row.total_variation for row in record.lenient]
    summary = StochasticGate(
        policy=policy,
        failures=[],
        exact_paths=sum(row.paths for row in record.exact),
        tests=outcome.tests,
        smallest_p_value=outcome.smallest_p_value,
        detectable_error=outcome.detectable_error,
        power=POWER,
        max_logit_error=max(row.logit_error for row in record.state),
        max_state_total_variation=max(row.total_variation for row in record.state),
        approximate=Approximation(
            lenience=declared.lenience,
            mean_total_variation=fmean(distances),
            max_total_variation=max(distances),
        ),
    )
    reason = (
        f"{policy} keeps the target's law: every enumerated case is exact, and {outcome.tests} "
        f"tests that detect an error of {outcome.detectable_error:.2g} found none; rounding "
        f"moves a token's law by at most {summary.max_state_total_variation:.1g}. Lenience "
        f"{declared.lenience:g} is APPROXIMATE, by up to {max(distances):.2g} in total variation "
        "for each token, at the positions tested"
    )
    return Findings("passed", reason, summary)


def _policy(declared: records.Declared) -> str:
    """As applied, so with what the checkpoint adds."""
    off = {"temperature": 0, "top_k": 0, "top_p": 1, "min_p": 0}
    values = asdict(declared)
    named = (f"{name} {values[name]:g}" for name in off if values[name] != off[name])
    return f"sampling ({', '.join(named)})"
