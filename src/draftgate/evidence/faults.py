"""A fault that was seen once stands until its job's key changes, or the user sets it aside."""

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from draftgate.errors import EvidenceError
from draftgate.evidence.records import MANIFEST, Manifest
from draftgate.evidence.tables import Table

if TYPE_CHECKING:  # It imports pandas, which a refresh with nothing new does without.
    from draftgate.evidence.view import Evidence


@dataclass(frozen=True, slots=True)
class StandingFault:
    attempt: str  # As job/key/number, which is how `set_aside` names it.
    arm: str
    how: str
    failed: bool  # It failed its job, and did not just rule the arm out.

    @property
    def job(self) -> str:
        return self.attempt.split("/")[0]

    @property
    def key(self) -> str:
        return self.attempt.split("/")[1]


STANDING = Table("standing_faults", StandingFault)


def standing_faults(key_folder: Path, set_aside: Collection[str]) -> list[StandingFault]:
    """Of every attempt under one key. A fault is listed for the first that saw it."""
    manifests = []
    for path in key_folder.glob(f"[0-9]*/{MANIFEST}"):
        with contextlib.suppress(EvidenceError):  # The store reports an unreadable one.
            manifests.append(Manifest.read(path.parent))
    aside = {*set_aside, *(name for manifest in manifests for name in manifest.set_aside)}
    standing: dict[str, StandingFault] = {}
    for manifest in sorted(manifests, key=lambda manifest: manifest.attempt):
        name = f"{manifest.job}/{manifest.key}/{manifest.attempt}"
        for arm, how in manifest.faults.items() if name not in aside else ():
            standing.setdefault(arm, StandingFault(name, arm, how, manifest.verdict == "failed"))
    return [*standing.values()]


def faults_of_jobs(
    root: Path, keys: Mapping[str, str], set_aside: Collection[str]
) -> list[StandingFault]:
    """Those that stand in a study, whose jobs have these keys."""
    folders = (root / job / key for job, key in keys.items())
    return [fault for folder in folders for fault in standing_faults(folder, set_aside)]


def inherited_faults(evidence: "Evidence") -> dict[str, str]:
    """The arms that an earlier attempt of this job ruled out, and why."""
    if not (evidence.folder / STANDING.file).exists():
        return {}
    faults = evidence.rows(STANDING.name, StandingFault)
    return {fault.arm: f"{fault.how} (seen in {fault.attempt})" for fault in faults}
