"""What a run is about to do, and how long each stage of it should take."""

import contextlib
from collections import Counter
from collections.abc import Callable

from pydantic import ValidationError
from tabulate import tabulate

from draftgate.errors import DraftgateError, EvidenceError
from draftgate.evidence.records import Manifest
from draftgate.host.machine import device_of, this_machine
from draftgate.host.probe import probe
from draftgate.host.progress import duration
from draftgate.pipeline.agenda import Agenda
from draftgate.pipeline.durations import Durations
from draftgate.pipeline.plan import Plan
from draftgate.pipeline.sizes import model_size
from draftgate.pipeline.survey import survey
from draftgate.report.text import one_line
from draftgate.settings.root import Config
from draftgate.subjects.engine.on_target import target_input
from draftgate.subjects.server.records import Gate

_REPORT_S = 20.0  # The page and the MLflow index.
_UNRECORDED_S = 2.0  # Python starts before a job's own clock does.


def forecast(agenda: Agenda) -> str:
    """A departure from a prespecified study is said too, before any work."""
    plan = agenda.plan
    if not (jobs := agenda.jobs):
        return "Nothing needs to be measured."
    lines = [_times(plan, jobs)]
    if causes := one_line(" ".join(plan.departures)):
        lines.append(f"This run departs from the prespecified study: {causes}")
    return "\n".join(lines) + "\n"


def _times(plan: Plan, jobs: list[str]) -> str:
    """A table by stage. A forecast that cannot be made never stops the run."""
    if plan.config.server.dialect:
        text = f"To run: {', '.join(dict.fromkeys(plan.specs[job].stage for job in jobs))}."
        if Gate.JOB in jobs:
            text += "\nThe plan follows, after a few requests have shown the server's speed."
        return text
    try:
        seconds, basis = expected_seconds(plan, jobs)
    except DraftgateError as error:
        return f"The time that this will take is not known: {error}"
    stages = Counter[str]()
    for job, own in seconds.items():
        stages[plan.specs[job].stage] += round(own)
    stages["report"] = round(_REPORT_S)
    rows = [(name, duration(own)) for name, own in [*stages.items(), ("total", stages.total())]]
    table = tabulate(rows, ["stage", "expected"], colalign=("left", "right"))
    return f"{table}\n\nExpected times, from {basis}."


def expected_seconds(plan: Plan, jobs: list[str]) -> tuple[dict[str, float], str]:
    """For each job; and what the figures rest on."""
    model = model_size(target_input(plan.config))
    sizes, pace = survey(plan.config), probe()
    corrections = _corrections(plan, lambda config: Durations(config, model, sizes, pace))
    durations, seconds = Durations(plan.config, model, sizes, pace), {}
    for job in jobs:
        rule, settings = job.partition(".")[0], plan.specs[job].ingredients.settings
        seconds[job] = durations.of(rule, settings) * corrections.get(rule, 1.0)
    basis = "the model's size and a probe of this processor"
    if any(job.partition(".")[0] in corrections for job in jobs):
        basis = "earlier runs, the model's size and a probe of this processor"
    if plan.config.target.device != "cpu":
        basis += f"; the probe knows nothing of {plan.config.target.device}"
    return seconds, basis


def _corrections(plan: Plan, durations_of: Callable[[Config], Durations]) -> dict[str, float]:
    """By rule: what earlier jobs of this model and workload took, over their forecast today."""
    took, expected = dict[str, float](), dict[str, float]()
    for folder in plan.store().finished():
        with contextlib.suppress(EvidenceError, ValidationError):  # Damaged, or of a past release.
            earlier = Manifest.read(folder)
            config, rule = Config.model_validate(earlier.config), earlier.job.partition(".")[0]
            label = earlier.ingredients.machine or earlier.machine["label"]
            same = (config.target, config.workload.path, label) == (
                plan.config.target,
                plan.config.workload.path,
                plan.config.machine or this_machine(device_of(earlier.ingredients.settings)).label,
            )
            if same and earlier.verdict == "passed" and not earlier.resumed:
                own = durations_of(config).of(rule, earlier.ingredients.settings)
                took[rule] = took.get(rule, 0) + earlier.seconds + _UNRECORDED_S
                expected[rule] = expected.get(rule, 0) + own
    return {rule: took[rule] / expected[rule] for rule in took}
