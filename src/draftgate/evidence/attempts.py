"""Any attempt of a results folder or a bundle, newest or not, and whether it is intact."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from draftgate.errors import ConfigError, EvidenceError
from draftgate.evidence.hashing import file_hash
from draftgate.evidence.records import (
    FORMAT_VERSION,
    MANIFEST,
    Ingredients,
    Manifest,
    Output,
    Record,
    Upstream,
    read_sealed,
)
from draftgate.evidence.starts import read_starts
from draftgate.evidence.store import Store, damage

BUNDLE = "bundle.json"
INDEX = "mlflow"  # The folder that `draftgate ui` makes, in a bundle too.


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
            content = json.loads((root / BUNDLE).read_bytes())
            if (version := content["format_version"]) > FORMAT_VERSION:
                raise EvidenceError(f"{BUNDLE} has format {version}; upgrade draftgate to read it")
            return cls.model_validate(content)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, KeyError, TypeError) as error:
            raise EvidenceError(f"{BUNDLE} is cut short or unreadable") from error


def refuse_bundle(root: Path) -> None:
    """A run would add files that the bundle does not list."""
    if bundle := Bundle.read(root):
        way = "give the run another results_dir"
        if bundle.include_private:
            way = f"delete its {BUNDLE} to make it a results folder"
        raise ConfigError(
            f"{root} is an exported bundle, which a run would change. Open its report, or {way}"
        )


@dataclass(frozen=True, slots=True)
class Attempt:
    folder: Path
    manifest: Manifest | None  # None if it cannot be read.
    sha256: str  # Of its evidence.json.
    faults: list[str]
    withheld: list[str]  # Outputs that the bundle declares it left out.

    @property
    def name(self) -> str:
        return attempt_name(self.folder)


def attempt_name(folder: Path) -> str:
    return "/".join(folder.parts[-3:])


def attempt_folders(root: Path) -> list[Path]:
    """Finished or not."""
    found = root.glob(f"*/{'[0-9a-f]' * 16}/[0-9]*")
    return sorted(path for path in found if path.name.isdigit() and path.is_dir())


def has_finished(folder: Path) -> bool:
    """Also if its evidence.json has been deleted since."""
    return (folder / MANIFEST).exists() or any(one and one.finished for one in read_starts(folder))


def withholdable(file: str, output: Output) -> bool:
    """Whether a public bundle leaves it out: private text, and weights, which no figure needs."""
    return output.private or file.endswith(".safetensors")


class Inspector:
    """A view of one moment: each attempt is hashed once."""

    def __init__(self, root: Path, hash_of: Callable[[Path], str] = file_hash) -> None:
        self.root, self.bundle = root, Bundle.read(root)
        self._hash_of = hash_of
        self._declared = set(self.bundle.withheld if self.bundle else ())
        self._attempts: dict[Path, Attempt] = {}
        self._doubts: dict[Path, str | None] = {}

    def inspect(self, folder: Path) -> Attempt:
        if folder not in self._attempts:
            self._attempts[folder] = self._inspect(folder)
        return self._attempts[folder]

    def finished(self) -> list[Attempt]:
        folders = {*filter(has_finished, attempt_folders(self.root)), *Store(self.root).finished()}
        return [self.inspect(folder) for folder in sorted(folders)]

    def faults(self) -> Iterator[tuple[str, str]]:
        """All that the hashes show, each with its attempt's name. The bundle's own have none."""
        if self.bundle:
            yield from (("", fault) for fault in self._unlike(self.bundle))
        for attempt in self.finished():
            yield from ((attempt.name, one) for one in attempt.faults + self.broken_links(attempt))

    def _unlike(self, bundle: Bundle) -> Iterator[str]:
        for name, sha256 in bundle.files.items():
            if not (self.root / name).is_file() or file_hash(self.root / name) != sha256:
                yield f"{name} is gone or changed since the export"
        listed, unread = {BUNDLE, *bundle.files}, [f"{INDEX}/"]
        for attempt in self.finished():
            if attempt.manifest:
                listed |= {f"{attempt.name}/{file}" for file in attempt.manifest.outputs}
            else:
                unread.append(f"{attempt.name}/")
        for path in sorted(self.root.rglob("*")):
            name = path.relative_to(self.root).as_posix()
            is_folder = path.is_dir() and not path.is_symlink()
            if not (is_folder or name in listed or name.startswith(tuple(unread))):
                yield f"{name} is not listed in {BUNDLE}"

    def broken_links(self, attempt: Attempt) -> list[str]:
        return [
            f"the evidence of {job} that it relied on is gone or changed"
            for job, link, found in self.links(attempt)
            if found.sha256 != link.sha256
        ]

    def doubt(self, attempt: Attempt) -> str | None:
        """Why the attempt cannot be relied on, if something upstream of it is not intact."""
        if attempt.folder not in self._doubts:
            causes: list[str | None] = [*self.broken_links(attempt)] or [
                f"the evidence of {job} that it relied on is damaged"
                if found.faults
                else self.doubt(found)
                for job, _, found in self.links(attempt)
            ]
            self._doubts[attempt.folder] = next(filter(None, causes), None)
        return self._doubts[attempt.folder]

    def links(self, attempt: Attempt) -> Iterator[tuple[str, Upstream, Attempt]]:
        if manifest := attempt.manifest:
            for job, link in (manifest.upstream | manifest.gates).items():
                yield job, link, self.inspect(self.root / job / link.key / str(link.attempt))

    def _inspect(self, folder: Path) -> Attempt:
        if not (folder / MANIFEST).is_file():
            return Attempt(folder, None, "", [f"{MANIFEST} was deleted"], [])
        sha256 = file_hash(folder / MANIFEST)
        try:
            manifest = Manifest.read(folder)
        except EvidenceError as error:
            return Attempt(folder, None, sha256, [str(error)], [])
        if any(Path(file).is_absolute() or ".." in Path(file).parts for file in manifest.outputs):
            return Attempt(folder, manifest, sha256, ["it names a file outside its folder"], [])
        withheld = [
            file
            for file, output in manifest.outputs.items()
            if withholdable(file, output)
            and f"{attempt_name(folder)}/{file}" in self._declared
            and not (folder / file).exists()
        ]
        present = {file: one for file, one in manifest.outputs.items() if file not in withheld}
        faults = damage(folder, manifest.model_copy(update={"outputs": present}), self._hash_of)
        if Ingredients(**read_sealed(folder)["ingredients"]).key != manifest.key:
            faults.append("its key does not follow from its ingredients")
        return Attempt(folder, manifest, sha256, faults, withheld)
