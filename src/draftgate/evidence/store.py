"""The results folder, `<job>/<key>/<attempt>/`, and how far each job's evidence can be trusted."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from draftgate.errors import EvidenceError
from draftgate.evidence.hashing import file_hash
from draftgate.evidence.records import MANIFEST, Manifest, Spec, Upstream
from draftgate.evidence.starts import read_starts

State = Literal["passed", "failed", "skipped", "stale", "missing"]


@dataclass(frozen=True, slots=True)
class Standing:
    """The newest attempt under one key."""

    state: State
    reason: str
    folder: Path | None = None
    manifest: Manifest | None = None
    damaged: bool = False  # Its files no longer match what was written.

    @property
    def usable(self) -> bool:
        return self.state in ("passed", "skipped")

    @property
    def current(self) -> bool:
        """Whole and up to date, whatever its verdict."""
        return self.manifest is not None and not self.damaged and self.state != "stale"

    def reference(self) -> Upstream:
        if self.folder is None or self.manifest is None:
            raise EvidenceError(self.reason)
        sha256 = file_hash(self.folder / MANIFEST)
        return Upstream(key=self.manifest.key, attempt=self.manifest.attempt, sha256=sha256)


def damage(folder: Path, manifest: Manifest, hash_of: Callable[[Path], str]) -> list[str]:
    """How an attempt's files differ from what its manifest recorded."""
    place = (manifest.job, manifest.key, str(manifest.attempt))
    faults = [] if folder.parts[-3:] == place else [f"{MANIFEST} belongs in {'/'.join(place)}"]
    for name, output in manifest.outputs.items():
        if not (folder / name).is_file():
            faults.append(f"{name} was deleted")
        elif hash_of(folder / name) != output.sha256:
            faults.append(f"{name} was changed after it was written")
    return faults


class Store:
    """A view of one moment: standings are remembered, so make a new one after a job has run."""

    def __init__(
        self, root: Path, hash_of: Callable[[Path], str] = file_hash, planned: Iterable[Spec] = ()
    ) -> None:
        """A `planned` job that was ruled out under other gates than its spec's is stale."""
        self._gates = {(spec.name, spec.key): spec.gates for spec in planned}
        self.root = root
        self._hash_of = hash_of
        self._standings: dict[tuple[str, str], Standing] = {}

    def folder(self, job: str, key: str, attempt: int) -> Path:
        return self.root / job / key / str(attempt)

    def newest(self, job: str, key: str) -> int:
        """The number of the newest attempt, or 0."""
        names = [path.name for path in (self.root / job / key).glob("[0-9]*")]
        return max((int(name) for name in names if name.isdigit()), default=0)

    def finished(self, job: str = "*") -> Iterator[Path]:
        """The folder of every attempt that has a manifest."""
        for path in sorted(self.root.glob(f"{job}/{'[0-9a-f]' * 16}/[0-9]*/{MANIFEST}")):
            yield path.parent

    def standing(self, job: str, key: str) -> Standing:
        if (job, key) not in self._standings:
            self._standings[job, key] = self._inspect(job, key)
        return self._standings[job, key]

    def _inspect(self, job: str, key: str) -> Standing:
        if not (attempt := self.newest(job, key)):
            return Standing("missing", "has not run")
        folder = self.folder(job, key, attempt)
        if not (folder / MANIFEST).exists():
            return _unfinished(folder)
        try:
            manifest = Manifest.read(folder)
        except EvidenceError as error:
            return Standing("failed", str(error), folder, damaged=True)
        if faults := damage(folder, manifest, self._hash_of):
            return Standing("failed", faults[0], folder, manifest, damaged=True)
        gates = {name: gate.key for name, gate in manifest.gates.items()}
        if manifest.ruled_out and self._gates.get((job, key), gates) != gates:
            return Standing("stale", "what ruled it out has changed", folder, manifest)
        for name, read in manifest.upstream.items():
            now = self.standing(name, read.key)
            if not now.current:
                return Standing(
                    "stale", f"it read {name}, which is now {now.state}", folder, manifest
                )
            if now.reference() != read:
                return Standing(
                    "stale", f"{name} has run again since it was read", folder, manifest
                )
        return Standing(manifest.verdict, manifest.reason, folder, manifest)


def _unfinished(folder: Path) -> Standing:
    last = [None, *read_starts(folder)][-1]
    if last and last.finished:
        return Standing("failed", f"{MANIFEST} was deleted", folder, damaged=True)
    if last and last.public_error:
        return Standing("failed", last.public_error, folder)
    return Standing("missing", "is running or was interrupted; the next run resumes it", folder)
