"""The studies of a results folder, from the evidence alone. A study is one config."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from draftgate.errors import ConfigError
from draftgate.evidence.attempts import Attempt, Inspector
from draftgate.evidence.faults import StandingFault, faults_of_jobs
from draftgate.evidence.layout import report_link, study_name
from draftgate.evidence.names import NOT_IN_STUDY
from draftgate.evidence.public import WITHHELD
from draftgate.evidence.records import Manifest
from draftgate.evidence.store import Store
from draftgate.report.answers import Answers
from draftgate.report.basis import Basis
from draftgate.report.records import Progress, failures


@dataclass(frozen=True, slots=True)
class Study:
    name: str
    last: Manifest  # Its report, or else its last job. That has its config.
    current: dict[str, Attempt]  # By job: what it stands on, intact and not measured again since.
    attempts: list[Attempt]  # All that it ever ran or relied on, oldest first.
    failed: dict[str, str]  # The reason of each stage that failed.
    faults: list[StandingFault]

    @property
    def answers(self) -> Answers:
        return Answers.of(Basis(self.manifests, self.failed, self.faults))

    @property
    def config(self) -> dict[str, Any]:
        return self.last.config

    @property
    def manifests(self) -> dict[str, Manifest]:
        return {job: one.manifest for job, one in self.current.items() if one.manifest}


def read_studies(inspector: Inspector) -> list[Study]:
    """In the order in which they were last run."""
    ran: dict[str, list[tuple[Attempt, Manifest]]] = {}
    for attempt in inspector.finished():
        if attempt.manifest:
            ran.setdefault(study_name(attempt.manifest.config), []).append(
                (attempt, attempt.manifest)
            )
    studies = [_study(inspector, name, own) for name, own in ran.items()]
    return sorted(studies, key=lambda study: study.last.finished)


def select(studies: Sequence[Study], word: str) -> list[Study]:
    """By a name, the start of one, or a `study.id`."""
    exact = [one for one in studies if word in (one.name, one.last.study_id)]
    if found := exact or [one for one in studies if one.name.startswith(word)]:
        return found
    raise ConfigError(f"there is no study {word}; choose from {', '.join(s.name for s in studies)}")


def _study(inspector: Inspector, name: str, ran: list[tuple[Attempt, Manifest]]) -> Study:
    ran = sorted(ran, key=lambda pair: pair[1].finished)
    reports = [pair for pair in ran if pair[1].job == "report"]
    # After an edit is undone, an older report is the current one again, and the link says which.
    linked = report_link(inspector.root, name).resolve().parent
    reports.sort(key=lambda pair: pair[0].folder.resolve() == linked)
    last = (reports or ran)[-1][1]
    attempts = {one.name: one for one in _with_upstream(inspector, (pair[0] for pair in ran))}
    ordered = sorted(
        attempts.values(), key=lambda one: one.manifest.finished if one.manifest else ""
    )
    keys = {one.manifest.job: one.manifest.key for one in ordered if one.manifest}
    if reports:
        keys = {job: read.key for job, read in last.upstream.items()}
    current = _current(inspector, keys)
    progress = last.settings_as(Progress) if reports else Progress()
    # The report did not read a job whose newest attempt is unfinished, but it knew of its faults.
    faulty = {fault.job: fault.key for fault in progress.faults}
    faults = faults_of_jobs(inspector.root, faulty | keys, progress.set_aside)
    failed = failures(progress.stages)
    failed |= dict.fromkeys(last.unscreened, f"an error; {WITHHELD}")
    for manifest in (one.manifest for one in current.values() if one.manifest):
        if manifest.verdict == "failed":
            failed.setdefault(manifest.stage, manifest.reason)
    ordered += [one for one in current.values() if one.name not in attempts]
    return Study(name, last, current, ordered, failed, faults)


def _with_upstream(inspector: Inspector, attempts: Iterable[Attempt]) -> Iterator[Attempt]:
    """A job taken over from another study does not bring along the gates that it passed there."""
    queue, seen = list(attempts), set()
    own = {one.name for one in queue}
    while queue:
        if (attempt := queue.pop()).name not in seen and attempt.manifest:
            seen.add(attempt.name)
            yield attempt
            for job, _, found in inspector.links(attempt):
                if attempt.name in own or job in attempt.manifest.upstream:
                    queue.append(found)


def _current(inspector: Inspector, keys: Mapping[str, str]) -> dict[str, Attempt]:
    store = Store(inspector.root)

    def newest(job: str, key: str) -> Attempt:
        return inspector.inspect(store.folder(job, key, store.newest(job, key)))

    @functools.cache
    def stands(job: str, key: str) -> bool:
        attempt = newest(job, key)
        if not attempt.manifest or attempt.faults or inspector.doubt(attempt):
            return False
        return all(
            newest(name, link.key).sha256 == link.sha256 and stands(name, link.key)
            for name, link in attempt.manifest.upstream.items()
        )

    found = {job: newest(job, key) for job, key in keys.items() if stands(job, key)}
    return {
        job: one
        for job, one in found.items()
        if one.manifest and not one.manifest.module.endswith(NOT_IN_STUDY)
    }
