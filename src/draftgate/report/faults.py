"""Wrong outputs. One that was seen stands until its key changes, or the user sets it aside."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from draftgate.errors import EvidenceError
from draftgate.evidence.records import MANIFEST, Manifest, Record


class Fault(Record):
    job: str
    key: str
    attempt: int
    arm: str
    how: str
    fatal: bool  # The attempt failed, where another may just drop the arm and go on.

    @property
    def seen_in(self) -> str:
        """As `set_aside` takes it."""
        return f"{self.job}/{self.key}/{self.attempt}"


def standing_faults(root: Path, keys: Mapping[str, str]) -> list[Fault]:
    """From every attempt of these jobs under these keys, and not only the newest."""
    manifests = [found for job, key in keys.items() for found in _attempts(root / job / key)]
    set_aside = {name for manifest in manifests for name in manifest.set_aside}
    faults = (
        Fault(
            job=manifest.job,
            key=manifest.key,
            attempt=manifest.attempt,
            arm=arm,
            how=how,
            fatal=manifest.verdict == "failed",
        )
        for manifest in manifests
        for arm, how in manifest.faults.items()
    )
    return [fault for fault in faults if fault.seen_in not in set_aside]


def _attempts(folder: Path) -> Iterator[Manifest]:
    for path in sorted(folder.glob(f"[0-9]*/{MANIFEST}")):
        with contextlib.suppress(EvidenceError):  # `draftgate verify` names the damage.
            yield Manifest.read(path.parent)
