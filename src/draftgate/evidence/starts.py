"""Each start of an attempt leaves `starts/<n>.json`: what it read, and how it ended."""

import json
from pathlib import Path

from pydantic import BaseModel

from draftgate.evidence.hashing import write_text
from draftgate.evidence.upgrade import screened_error


class Start(BaseModel):
    at: str
    upstream: dict[str, str]  # The hash of each evidence.json that it read.
    finished: bool = False  # It wrote evidence.json.
    error: str | None = None
    screened: bool = False  # `error` holds only draftgate's words.
    traceback: str | None = None  # Private.

    @property
    def public_error(self) -> str | None:
        return self.error if self.screened or not self.error else screened_error(self.error)

    def write(self, folder: Path, number: int) -> None:
        text = json.dumps(self.model_dump(exclude_defaults=True), indent=1)
        write_text(folder / "starts" / f"{number:04}.json", text)


def read_starts(folder: Path) -> list[Start | None]:
    """Oldest first. None stands for a record that cannot be read."""
    starts: list[Start | None] = []
    for path in sorted(folder.glob("starts/[0-9]*.json")):
        try:
            starts.append(Start.model_validate(json.loads(path.read_bytes())))
        except (OSError, ValueError):
            starts.append(None)
    return starts
