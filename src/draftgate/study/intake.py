"""A study's prompts as they come in, and the account of every record."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import fields, replace
from pathlib import Path

import numpy as np

from draftgate.errors import InputError
from draftgate.evidence.hashing import digest
from draftgate.evidence.job import Job
from draftgate.evidence.names import POOLED
from draftgate.settings.workload import SplitSettings
from draftgate.study.frozen_rows import ALIASES, ARRIVALS, Alias, Tally
from draftgate.study.kept_log import sampled_log
from draftgate.study.records import WorkloadJob
from draftgate.workloads import moments
from draftgate.workloads.bodies import completed
from draftgate.workloads.fields import field_key
from draftgate.workloads.log import Log
from draftgate.workloads.records import OwnSettings, Prompt
from draftgate.workloads.requests import FEATURES, PLAIN
from draftgate.workloads.shipped import shipped_strata
from draftgate.workloads.split import is_reserved
from draftgate.workloads.strata import by_length

_MOST_NAMES, _LONGEST_NAME = 20, 40
_HOUR_S, _LEAST_TIMED = 3600, 0.9
_SETTINGS = [field.name for field in fields(OwnSettings)]
_USUAL_FIELDS = {field_key(name): name for name in (*PLAIN, *FEATURES, *moments.NAMES)}


def stratified(log: Log, settings: SplitSettings) -> dict[str, str]:
    """Puts its prompts in strata by length, if it should. Gives their bounds."""
    bounds: dict[str, str] = {}
    if settings.by_length:
        log.prompts, bounds = by_length(log.prompts)
    return bounds


def shipped_log(job: Job, settings: SplitSettings) -> Log:
    return Log(shipped_strata(Path(job.input("shipped")), settings.shipped))


def read_workload(job: Job) -> tuple[Log, dict[str, str]]:
    """Its requests, and the bounds of any strata by length. It writes the times of arrival."""
    asked = job.settings(WorkloadJob)
    settings = asked.workload
    if job.has_input("prompts"):
        path, content = Path(job.input("prompts")), digest(job.input_hashes["prompts"])
        log = sampled_log(path, content, settings, job.results, bodies=asked.bodies)
        bounds = stratified(log, settings)
    else:
        log, bounds = shipped_log(job, settings), {}
    unstated = "not stated; set workload.rights"
    job.data_rights = settings.rights or (
        unstated if job.has_input("prompts") else "model-written, CC0-1.0"
    )
    for name in {prompt.stratum for prompt in log.prompts}:
        if name == POOLED or is_reserved(name):
            raise InputError(f"the category {name} is reserved for our own figures; rename it")
    times_s = np.sort(log.arrivals_s)
    job.write_columns(ARRIVALS, at_ms=1e3 * (times_s - times_s[:1]))
    return log, bounds


def styled(prompt: Prompt, settings: SplitSettings) -> Prompt:
    """With the study's template settings over its own."""
    arguments = (prompt.template_arguments or {}) | settings.template_arguments
    rendered = prompt.rendered or settings.template == "none"
    return replace(prompt, template_arguments=arguments or None, rendered=rendered)


class Aliases:
    """Public names for a log's ids, fields and models, whose own may name a customer."""

    def __init__(self) -> None:
        self.names = dict[str, str]()

    def of(self, kind: str, name: str) -> str:
        if kind == "field" and field_key(name) in _USUAL_FIELDS:
            return _USUAL_FIELDS[field_key(name)]
        count = sum(alias.startswith(kind) for alias in self.names)
        return self.add(f"{kind}-{count + 1}", name[:_LONGEST_NAME])

    def add(self, alias: str, name: str) -> str:
        self.names[alias] = name.encode(errors="replace").decode()
        return alias

    def write(self, job: Job) -> None:
        job.write(ALIASES, [Alias(*pair) for pair in self.names.items()])


def tallies(log: Log, settings: SplitSettings, aliases: Aliases) -> Iterator[Tally]:
    guessed = "" if settings.encoding else log.encoding or ""
    yield Tally("read", guessed, log.requests + log.skipped.total())
    yield Tally("files", "", log.files)
    if timed := len(log.arrivals_s):
        # Whole hours or days show no load, and times for only some requests too light a one.
        is_fine = ((np.asarray(log.arrivals_s) - log.arrivals_s[0]) % _HOUR_S).any()
        is_load = is_fine and timed >= _LEAST_TIMED * log.requests
        yield Tally("arrivals", "", timed) if is_load else Tally("ignored", "timestamp", timed)
    if len(log.prompts) < log.requests:
        yield Tally("sampled", "", len(log.prompts))
    for cause, count in log.skipped.items():
        yield Tally("skipped", cause, count, log.first_skipped[cause])
    yield Tally("incomplete", "", sum(one.weight for one in log.prompts if one.incomplete))
    yield Tally("blank", "", log.blank)
    yield from (Tally("source", *pair) for pair in log.sources.most_common())
    yield from (Tally("translated", *pair) for pair in log.translated.items())
    yield from (Tally("unhonoured", *pair) for pair in log.unhonoured.items())
    yield from (Tally("renamed", aliases.of("model", name), n) for name, n in log.renamed.items())
    routes, features, own, left = Counter[str](), Counter[str](), Counter[str](), 0
    for prompt in log.prompts:
        if prompt.logged:
            request = completed(styled(prompt, settings))
            routes[str(request.route)] += prompt.weight
            features.update(dict.fromkeys(request.features, prompt.weight))
        given = (name for name in _SETTINGS if getattr(prompt.settings, name) is not None)
        own.update(dict.fromkeys(given, prompt.weight))
        left += prompt.weight * len(prompt.later_turns[settings.later_turns :])
    yield from (Tally("route", *pair) for pair in routes.most_common())
    yield from (Tally("feature", *pair) for pair in features.most_common() if pair[0] not in routes)
    ignored = sorted(log.ignored.items(), key=lambda pair: (-pair[1], pair[0]))
    yield from (Tally("ignored", aliases.of("field", name), n) for name, n in ignored[:_MOST_NAMES])
    if rest := ignored[_MOST_NAMES:]:
        yield Tally("ignored", f"{len(rest)} more", sum(count for _, count in rest))
    yield from (Tally("own", name, count) for name, count in own.items())
    if left:
        yield Tally("later turns", "", left)
