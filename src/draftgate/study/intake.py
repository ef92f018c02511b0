"""A study's prompts as they come in, and the account of every record."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

from draftgate.errors import InputError
from draftgate.evidence.job import Job
from draftgate.evidence.names import POOLED
from draftgate.settings.workload import SplitSettings
from draftgate.study.frozen_rows import ARRIVALS, Arrived, Tally
from draftgate.study.records import WorkloadJob
from draftgate.workloads.bodies import completed
from draftgate.workloads.read import Log, read_log
from draftgate.workloads.records import Prompt
from draftgate.workloads.shipped import shipped_strata
from draftgate.workloads.split import is_reserved
from draftgate.workloads.strata import by_length

_MOST_NAMES, _LONGEST_NAME = 20, 40


def read_stratified(
    job: Job, settings: SplitSettings, *, bodies: bool = False
) -> tuple[Log, dict[str, str]]:
    """The workload's records, and the bounds of any strata that it was given by length."""
    if not job.has_input("prompts"):
        return Log(shipped_strata(Path(job.input("shipped")), settings.shipped)), {}
    log = read_log(
        job.input("prompts"),
        fields=settings.fields,
        unreadable=settings.unreadable,
        encoding=settings.encoding,
        bodies=bodies,
    )
    bounds: dict[str, str] = {}
    if settings.by_length:
        log.prompts, bounds = by_length(log.prompts)
    return log, bounds


def read_workload(job: Job) -> tuple[Log, dict[str, str]]:
    """The same, for the workload job. It writes the times of arrival."""
    asked = job.settings(WorkloadJob)
    log, bounds = read_stratified(job, settings := asked.workload, bodies=asked.bodies)
    unstated = "not stated; set workload.rights"
    job.data_rights = settings.rights or (
        unstated if job.has_input("prompts") else "model-written, CC0-1.0"
    )
    for name in {prompt.stratum for prompt in log.prompts}:
        if name == POOLED or is_reserved(name):
            raise InputError(f"the category {name} is reserved for our own figures; rename it")
    times_s = sorted(log.arrivals_s)
    job.write(ARRIVALS, (Arrived(1e3 * (one - times_s[0])) for one in times_s))
    return log, bounds


def styled(prompt: Prompt, settings: SplitSettings) -> Prompt:
    """With the study's template settings over its own."""
    arguments = (prompt.template_arguments or {}) | settings.template_arguments
    rendered = prompt.rendered or settings.template == "none"
    return replace(prompt, template_arguments=arguments or None, rendered=rendered)


def tallies(log: Log, settings: SplitSettings) -> Iterator[Tally]:
    guessed = "" if settings.encoding else log.encoding or ""
    yield Tally("read", guessed, len(log.prompts) + log.skipped.total())
    for cause, count in log.skipped.items():
        yield Tally("skipped", cause, count, log.first_skipped[cause])
    yield Tally("blank", "", log.blank)
    for asked_for, count in log.unhonoured.items():
        yield Tally("unhonoured", " and ".join(asked_for), count)
    yield from (Tally("renamed", name[:_LONGEST_NAME], n) for name, n in log.renamed.items())
    sent = [completed(styled(one, settings)) for one in log.prompts if one.logged]
    routes = Counter(str(request.route) for request in sent)
    yield from (Tally("route", *pair) for pair in routes.most_common())
    features = Counter(name for request in sent for name in request.features)
    yield from (Tally("feature", *pair) for pair in features.most_common() if pair[0] not in routes)
    ignored = sorted(log.ignored.items(), key=lambda pair: (-pair[1], pair[0]))
    yield from (Tally("ignored", name[:_LONGEST_NAME], n) for name, n in ignored[:_MOST_NAMES])
    if rest := ignored[_MOST_NAMES:]:
        yield Tally("ignored", f"{len(rest)} more", sum(count for _, count in rest))
    own = Counter[str]()
    for asked, count in Counter(prompt.settings for prompt in log.prompts).items():
        own.update({name: count for name, value in asdict(asked).items() if value is not None})
    yield from (Tally("own", name, count) for name, count in own.items())
    if left := sum(len(prompt.later_turns[settings.later_turns :]) for prompt in log.prompts):
        yield Tally("later turns", "", left)
