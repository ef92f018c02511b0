"""The command that writes a bundle to publish, or one drafter to use."""

import argparse
import contextlib
import re
import shlex
import sys
from pathlib import Path

from draftgate.commands.settings import overrides_in
from draftgate.errors import ConfigError, DraftgateError, EvidenceError
from draftgate.evidence import bundle
from draftgate.evidence.attempts import Inspector
from draftgate.evidence.hashing import remembered_hash
from draftgate.evidence.layout import study_name
from draftgate.evidence.view import Evidence, Finished
from draftgate.pipeline.survey import with_logged_settings
from draftgate.report.pages import write_report
from draftgate.report.sources import Sources
from draftgate.report.studies import Study, read_studies, select
from draftgate.settings.load import load_config
from draftgate.settings.root import Config


def export(arguments: argparse.Namespace) -> int:
    if re.match(r"[+~]*[\w.]+=", arguments.destination):
        raise ConfigError(f"give the destination before settings such as {arguments.destination}")
    settings, destination = overrides_in(arguments), Path(arguments.destination).expanduser()
    config, words = load_config(settings), [setting.word for setting in settings]
    if not (studies := read_studies(Inspector(config.results, remembered_hash))):
        raise EvidenceError(
            f"there are no results in {config.results}; name them with results_dir="
        )
    study = _chosen(studies, config, words, arguments.study)
    if arguments.drafter is not None:
        return _export_drafter(study or studies[-1], arguments.drafter, destination)
    exported = bundle.export(
        config.results,
        destination,
        include_private=arguments.include_private,
        report=study.last if study else None,
        only=[one.name for one in study.attempts] if study else None,
        render=_public_pages,
    )
    for name in exported.with_paths:
        print(f"{name}: a local path stays, because its key or summary holds it", file=sys.stderr)
    private = (
        "It holds PRIVATE prompts and outputs"
        if arguments.include_private
        else f"{len(exported.bundle.withheld)} files of private text or weights were withheld"
    )
    print(f"Wrote {len(exported.bundle.originals)} attempts to {destination}. {private}.")
    if len(exported.studies) > 1:
        print(f"It has settings and timings of these studies: {', '.join(exported.studies)}.")
    print(f"Check it with: draftgate verify {shlex.quote(f'results_dir={destination}')}")
    return 0


def _public_pages(report: Evidence, folder: Path) -> list[Path]:
    return list(write_report(Sources.of(report, include_private=False), folder))


def _chosen(
    studies: list[Study], config: Config, words: list[str], name: str | None
) -> Study | None:
    """The one that is named, or has these settings."""
    if not name and not _defining(words):
        return None
    found = select(studies, name) if name else _with_settings(studies, config, words)[-1:]
    if len(found) != 1:
        cause = f"{name} is several studies" if name else "no study has these settings"
        names = ", ".join(one.name for one in found or studies)
        raise ConfigError(f"{cause}; choose with --study from {names}")
    return found[0]


def _with_settings(studies: list[Study], config: Config, words: list[str]) -> list[Study]:
    """A study's name hashes the defaults of its day, so its settings as typed count too."""
    own, typed = _name(config), []
    if exact := [study for study in studies if study.name == own]:
        return exact
    for study in studies:
        with contextlib.suppress(DraftgateError):
            if _name(load_config(study.last.overrides)) == own:
                typed.append(study)
    return typed or [
        study for study in studies if _defining(words) == [f"experiment={study.last.experiment}"]
    ]


def _name(config: Config) -> str:
    return study_name(with_logged_settings(config).model_dump(mode="json"))


def _defining(words: list[str]) -> list[str]:
    """The settings that tell one study from another."""
    return [word for word in words if not word.startswith(("results_dir=", "report."))]


def _export_drafter(study: Study, arm: str, destination: Path) -> int:
    from draftgate.commands.export_arm import export_arm  # It loads torch.

    sys.path.insert(0, str(Path.cwd()))  # Where jobs find a user's own drafter too.
    jobs = {job: Finished(attempt.folder) for job, attempt in study.current.items()}
    taken = export_arm(jobs, arm, destination)
    checked = (
        f"It repeats the rounds of the {taken.replayed} timed requests that were tried."
        if taken.replayed
        else "That arm was not timed on the test split."
    )
    if taken.on_server:
        checked = (
            f"With it, your server {'passed' if taken.for_servers else 'did NOT pass'} the gate."
        )
    print(f"Wrote {taken.arm} of the study {study.name} to {destination}. {checked}")
    private = {
        "whole answers, the model's and any that you logged, as n-grams": taken.recipe.responses,
        "weights trained on answers to your prompts": taken.recipe.learned,
    }
    if held := "; and ".join(text for text, part in private.items() if part):
        print(
            f"It holds PRIVATE text: {held}. Share it as you would your prompts.", file=sys.stderr
        )
    for stage in study.failed:
        print(f"Mind that {stage} failed in that study.", file=sys.stderr)
    trust = ", trust=True" * taken.needs_trust
    print(f"  drafter = draftgate.load_drafter({str(destination)!r}, target{trust})")
    print("  result = draftgate.generate(target, prompt_ids, drafter=drafter)")
    if taken.for_servers:
        print("A server reads the head alone. Give it these flags:")
    for label, line in taken.for_servers.items():
        print(f"{label}:\n  {line}")
    return 0
