"""SD-1: what a verify pass costs here, by rows, context length and batch size."""

from dataclasses import dataclass

from draftgate.decoding.costs import Cost
from draftgate.decoding.options import Options
from draftgate.decoding.processors import logits_processors
from draftgate.evidence.job import Job, Rows
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.subjects.engine.passes import PassSample, PrefillSample, time_passes, time_prefills
from draftgate.subjects.engine.prediction import CostModel
from draftgate.subjects.engine.records import CostJob, Costs, VerifierJob
from draftgate.subjects.engine.target import certified_modes, open_certified
from draftgate.targets.protocol import Target


@dataclass(frozen=True, slots=True)
class BreakEven:
    break_even_accepted: float  # If drafting were free.


PASSES = Table("passes", PassSample)
PREFILLS = Table("prefills", PrefillSample)
COSTS = Table("costs", (Cost, BreakEven))
_PREFILL_REPEATS = 2


def measure(job: Job) -> None:
    asked = job.settings(CostJob)
    settings, seed = asked.costs, asked.seed
    target = open_certified(job)
    widest = job.upstream("verifier_gate").settings(VerifierJob).verifier.max_draft + 1
    room = (target.info.context_limit or max(settings.contexts) + widest) - widest
    contexts = sorted({min(context, room) for context in settings.contexts})
    batches = sorted(set(settings.batches)) if "batch" in certified_modes(job) else []
    # Cost is not monotonic in width, so one request is timed at every width. Batches are timed
    # at the two shortest contexts, and at drafts of 0, 1, 2, 4, 8 and so on.
    some = [1, *(2**power + 1 for power in range(7) if 2**power < widest)]
    cells = [(1, context, list(range(1, widest + 1))) for context in contexts]
    cells += [(batch, context, some) for batch in batches for context in contexts[:2]]
    exact = asked.sampled or _has_processors(target)

    def time_cell(cell: tuple[int, int, list[int]]) -> Rows:
        batch, context, widths = cell
        return {
            PASSES: time_passes(target, batch, context, widths, settings.repeats, seed, exact),
            PREFILLS: time_prefills(target, context, _PREFILL_REPEATS, seed) if batch == 1 else [],
        }

    job.in_shards([PASSES, PREFILLS], cells, time_cell)


def _has_processors(target: Target) -> bool:
    """A penalty or a ban reads every logit, so even a greedy request needs them all."""
    config, eos_ids = target.generation_config, Options().eos_ids(target)
    return bool(logits_processors(config, [0], 2, eos_ids, target.info.device))


def derive(evidence: Evidence) -> Findings:
    model = CostModel(evidence.frame("passes"))
    costs = model.table.costs
    rows = [
        (cost, BreakEven(model.break_even(cost.rows, cost.context, cost.batch))) for cost in costs
    ]
    context, step_ms = costs[0].context, costs[0].verify_ms
    five_rows = 1 + model.break_even(5, context)
    return Findings(
        "passed",
        f"after {context} tokens a step takes {step_ms:.3g} ms, five rows {five_rows:.2f}x that",
        Costs(context=context, step_ms=step_ms, five_rows_over_one=five_rows),
        {COSTS: rows},
    )
