"""Pass or fail, from the rows alone. It needs no torch, so stored evidence can be checked again."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from draftgate.subjects.engine.stochastic.binomial import detectable_error, p_value
from draftgate.subjects.engine.stochastic.records import Record

LAW_TOLERANCE = {"rational": 0.0, "float32": 1e-6}  # Total variation.
REJECTION_DEPTHS = 3
REQUIRED_CASES = (
    "equal",
    "disjoint",
    "target_only",
    "proposal_only",
    "near_equal",
    "point_mass",
    "every_rejection",
    "eos_inside",
    "budget_inside",
)


@dataclass(frozen=True, slots=True)
class Verdict:
    passed: bool
    failures: list[str]  # Each starts with its layer.
    approximate: bool  # Lenience is on: a pass certifies the machinery, not the target's law.
    tests: int
    smallest_p_value: float  # Already multiplied by `tests`.
    detectable_error: float  # In any one outcome's probability, with `binomial.POWER`.


def verdict(record: Record) -> Verdict:
    declared, tests = record.declared, len(record.cells)
    adjusted = [
        min(tests * p_value(cell.count, declared.draws, cell.probability), 1.0)
        for cell in record.cells
    ]
    failures = [*_incomplete(record), *_exact(record), *_state(record)]
    failures += [
        f"statistical: {cell.case} gave {cell.outcome} {cell.count} times in {declared.draws}, "
        f"where {cell.probability * declared.draws:.1f} were expected (adjusted p = {p:.2g})"
        for cell, p in zip(record.cells, adjusted, strict=True)
        if not p > declared.alpha
    ]
    errors = [
        detectable_error(declared.draws, probability, declared.alpha / tests)
        for probability in {cell.probability for cell in record.cells}
    ]
    return Verdict(
        passed=not failures,
        failures=failures,
        approximate=declared.lenience > 0,
        tests=tests,
        smallest_p_value=min(adjusted, default=math.nan),
        detectable_error=max(errors, default=1.0),
    )


def _incomplete(record: Record) -> Iterator[str]:
    found = Counter(("exact", row.case) for row in record.exact)
    found.update(("statistical", row.case) for row in record.cells)
    found.update(("state", row.case) for row in record.state)
    found.update(("lenient", row.case) for row in record.lenient)
    planned = Counter({(row.layer, row.case): row.rows for row in record.plan})
    for key in sorted(planned | found):
        if found[key] != planned[key]:
            yield f"{key[0]}: {key[1]} has {found[key]} rows, and {planned[key]} were planned"

    enumerated = {(row.case, row.arithmetic) for row in record.exact if row.paths}
    for case in REQUIRED_CASES:
        if any((case, arithmetic) not in enumerated for arithmetic in LAW_TOLERANCE):
            yield f"exact: {case} was not enumerated in both kinds of arithmetic"
    for model in sorted({"enumerable", "target"} - {cell.model for cell in record.cells}):
        yield f"statistical: nothing was drawn from the {model} model"
    for case in dict.fromkeys(cell.case for cell in record.cells):
        cells = [cell for cell in record.cells if cell.case == case]
        if not 0 < sum(cell.count for cell in cells) == record.declared.draws:
            yield f"statistical: the counts of {case} do not add up to the declared draws"
        if not abs(sum(cell.probability for cell in cells) - 1) < 1e-9:
            yield f"statistical: the probabilities of {case} do not add up to 1"
    for layer in ("exact", "statistical"):
        for branch in ("accept", "correct", "bonus", "stop"):
            if not any(getattr(row, branch) for row in record.branches if row.layer == layer):
                yield f"{layer}: the {branch} branch was never taken"
    for case in sorted({"chain", "batch"} - {row.case for row in record.state}):
        yield f"state: no {case} was checked"
    if record.declared.lenience and not record.lenient:
        yield "lenient: the distance from the target's law was not measured"


def _exact(record: Record) -> Iterator[str]:
    for row in record.exact:
        if not row.total_variation <= LAW_TOLERANCE[row.arithmetic]:
            yield (
                f"exact: {row.case} is {row.total_variation:.3g} from the target's law in total "
                f"variation, in {row.arithmetic} arithmetic"
            )
        if row.case == "every_rejection" and row.rejection_depths < REJECTION_DEPTHS:
            yield f"exact: only {row.rejection_depths} positions of the block saw a rejection"


def _state(record: Record) -> Iterator[str]:
    tolerance = record.declared.logit_tolerance
    for row in record.state:
        if not row.logit_error <= tolerance:
            yield (
                f"state: the {row.case} logits of {row.prompt_id} are {row.logit_error:.3g} from "
                f"an uncached forward; the limit is {tolerance:.3g}"
            )
        if not (row.positions and row.accepted and row.rewound):
            yield f"state: the {row.case} of {row.prompt_id} did not both keep and drop drafts"
