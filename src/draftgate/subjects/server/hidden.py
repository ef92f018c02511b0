"""The models and programs that a command was seen to load, though it names none of them."""

import contextlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from draftgate.errors import EvidenceError, InputError
from draftgate.evidence.hashing import digest, write_text
from draftgate.settings.server import Endpoint
from draftgate.study.inputs import local_input

_GONE = "gone"


class HiddenFiles:
    """One file in the results folder, with the hash that each had when it was first seen.

    The first plan cannot know them. So a key holds only how they differ from that sighting.
    """

    def __init__(self, results: Path, endpoint: Endpoint) -> None:
        self._file = results / f"loaded-{digest(endpoint.command)[:16]}.json"

    def note(self, hashes: Mapping[Path, str]) -> None:
        """Once the server has ended, when what was mounted for one start is gone."""
        known = self._read()
        lasting = {str(file): one for file, one in hashes.items() if file.exists()}
        if lasting.keys() - known.keys():
            write_text(self._file, json.dumps(lasting | known, indent=1))

    def changes(self) -> dict[str, str]:
        """The present hash of each file that has changed, by a hash of its private path."""
        known = self._read()
        now = hashes_of(map(Path, known))
        found = {file: now.get(Path(file), _GONE) for file in known}
        return {digest(file): one for file, one in found.items() if one != known[file]}

    def check(self, hashes: Mapping[Path, str], planned: Mapping[str, str]) -> None:
        """A file that the plan took for gone may lie on this host's own disk."""
        known = self._read()
        for file, found in hashes.items():
            expected = planned.get(digest(str(file))) or known.get(str(file), found)
            if expected not in (found, _GONE):
                raise EvidenceError(
                    f"{file.name}, which the server loads, changed after this run was planned; "
                    "start the run again"
                )

    def _read(self) -> dict[str, str]:
        try:
            return dict(json.loads(self._file.read_bytes())) if self._file.exists() else {}
        except ValueError:
            raise InputError(f"{self._file} is damaged; delete it, and run with --force") from None


def hashes_of(files: Iterable[Path]) -> dict[Path, str]:
    """Of those that can be read."""
    found = {}
    for file in files:
        with contextlib.suppress(InputError, OSError):
            found[file] = local_input("folder" if file.is_dir() else "file", file).digest
    return found
