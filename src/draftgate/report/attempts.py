"""Any attempt of a results folder or a bundle, newest or not, and whether it is intact."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from draftgate.errors import EvidenceError
from draftgate.evidence.hashing import file_hash
from draftgate.evidence.records import FORMAT_VERSION, MANIFEST, Manifest, Record
from draftgate.evidence.store import damage

BUNDLE = "bundle.json"


class Bundle(Record):
    """What an exported folder declares. Every name is a path within it."""

    format_version: int = FORMAT_VERSION
    include_private: bool
    files: dict[str, str]  # The hash of each evidence.json, and of the report's files.
    originals: dict[str, str]  # The hash of each evidence.json before its paths were taken out.
    withheld: list[str]
    unfinished: list[str]  # Attempts that left no evidence.

    @classmethod
    def read(cls, root: Path) -> "Bundle | None":
        try:
            return cls.model_validate_json((root / BUNDLE).read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValidationError as error:
            raise EvidenceError(f"{root / BUNDLE} is cut short or unreadable") from error


@dataclass(frozen=True, slots=True)
class Attempt:
    folder: Path
    manifest: Manifest | None  # None if it cannot be read.
    sha256: str  # Of its evidence.json.
    faults: list[str]
    withheld: list[str]  # Private outputs that the bundle declares it left out.

    @property
    def name(self) -> str:
        return attempt_name(self.folder)


def attempt_name(folder: Path) -> str:
    return "/".join(folder.parts[-3:])


def attempt_folders(root: Path) -> list[Path]:
    """Finished or not."""
    found = root.glob(f"*/{'[0-9a-f]' * 16}/[0-9]*")
    return sorted(path for path in found if path.name.isdigit() and path.is_dir())


class Inspector:
    """A view of one moment: each attempt is hashed once."""

    def __init__(self, root: Path, hash_of: Callable[[Path], str] = file_hash) -> None:
        self.root, self.bundle = root, Bundle.read(root)
        self._hash_of = hash_of
        self._declared = set(self.bundle.withheld if self.bundle else ())
        self._attempts: dict[Path, Attempt] = {}

    def inspect(self, folder: Path) -> Attempt:
        if folder not in self._attempts:
            self._attempts[folder] = self._inspect(folder)
        return self._attempts[folder]

    def relied_on(self, manifest: Manifest) -> dict[str, Attempt]:
        links = (manifest.upstream | manifest.gates).items()
        return {job: self.inspect(self.root / job / to.key / str(to.attempt)) for job, to in links}

    def broken_links(self, attempt: Attempt) -> list[str]:
        if not (manifest := attempt.manifest):
            return []
        links = manifest.upstream | manifest.gates
        return [
            f"the evidence of {job} that it relied on is gone or changed"
            for job, found in self.relied_on(manifest).items()
            if found.sha256 != links[job].sha256
        ]

    def _inspect(self, folder: Path) -> Attempt:
        sha256 = file_hash(folder / MANIFEST) if (folder / MANIFEST).is_file() else ""
        try:
            manifest = Manifest.read(folder)
        except EvidenceError as error:
            return Attempt(folder, None, sha256, [str(error)], [])
        withheld = [
            file
            for file, output in manifest.outputs.items()
            if output.private
            and f"{attempt_name(folder)}/{file}" in self._declared
            and not (folder / file).exists()
        ]
        present = {file: one for file, one in manifest.outputs.items() if file not in withheld}
        faults = damage(folder, manifest.model_copy(update={"outputs": present}), self._hash_of)
        if manifest.ingredients.key != manifest.key:
            faults.append("its key does not follow from its ingredients")
        return Attempt(folder, manifest, sha256, faults, withheld)
