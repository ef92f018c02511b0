"""Run the studies of a sweep in turn. A job whose key they share runs once."""

import sys
from collections.abc import Sequence

from draftgate.evidence.attempts import Inspector
from draftgate.evidence.hashing import remembered_hash
from draftgate.pipeline.forecast import forecast
from draftgate.pipeline.launch import Order, launch
from draftgate.pipeline.plan import Plan
from draftgate.report.comparison import comparison_text
from draftgate.report.studies import read_studies
from draftgate.report.text import one_line


def multirun(plans: Sequence[Plan], order: Order, *, dry_run: bool) -> int:
    """A study that fails does not stop the others."""
    common = set.intersection(*(set(plan.overrides) for plan in plans))
    ran: set[tuple[str, str]] = set()  # The results folder and key of each job so far.
    failed = []
    for number, plan in enumerate(plans, 1):
        own = one_line(" ".join(word for word in plan.overrides if word not in common))
        title = f"\nStudy {number} of {len(plans)}, {plan.study}: {own}\n"
        print(title, file=sys.stdout if dry_run else sys.stderr, flush=True)
        keys = {job: (str(plan.root.resolve()), spec.key) for job, spec in plan.specs.items()}
        shared = [job for job, key in keys.items() if key in ran]
        agenda = order.agenda(plan, shared, assume_done=dry_run)
        if dry_run:
            print(forecast(agenda), f"Jobs: {', '.join(agenda.jobs) or 'none'}.", sep="\n")
        elif launch(plan, order, shared):
            failed.append(plan.study)
        ran |= {keys[job] for job in agenda.jobs}
    if not dry_run:
        studies = {
            (root, study.name): study
            for root in {plan.root for plan in plans}
            for study in read_studies(Inspector(root, remembered_hash))
        }
        wanted = dict.fromkeys((plan.root, plan.study) for plan in plans)
        if found := [studies[one] for one in wanted if one in studies]:
            print(f"\n{comparison_text(found)}")
    if failed:
        print(f"draftgate: these studies failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0
