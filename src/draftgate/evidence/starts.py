"""Each start of an attempt leaves `starts/<n>.json`: what it read, and how it ended."""

import json
import re
from pathlib import Path

from pydantic import BaseModel

from draftgate.evidence.hashing import write_text
from draftgate.evidence.public import WITHHELD


class Start(BaseModel):
    at: str
    upstream: dict[str, str]  # The hash of each evidence.json that it read.
    finished: bool = False  # It wrote evidence.json.
    error: str | None = None
    screened: bool = False  # `error` holds only draftgate's words. Earlier versions kept others'.
    traceback: str | None = None  # Private.

    @property
    def public_error(self) -> str | None:
        if self.screened or not self.error:
            return self.error
        kind, said, _ = self.error.partition(": ")
        if not re.fullmatch(r"[A-Z]\w*(Error|Exception)", kind):
            return f"an error; {WITHHELD}"
        return f"{kind}; {WITHHELD}" if said else kind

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
