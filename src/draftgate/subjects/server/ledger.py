"""Which prompts were timed on a server that may remember them, and that we cannot start anew."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from draftgate.backends.servers.running import process_behind
from draftgate.evidence.hashing import digest
from draftgate.settings.server import Endpoint


class Ledger:
    """One file in the results folder. A server of this machine gets a new one when it restarts."""

    def __init__(self, attempt: Path, endpoint: Endpoint) -> None:
        process = process_behind(endpoint)
        self._file = attempt.parents[2] / ".sent" / digest([endpoint.url, process and process.pid])
        self._attempt = ".".join(attempt.parts[-3:])

    def add(self, prompts: Iterable[Sequence[int]]) -> None:
        self._file.parent.mkdir(exist_ok=True)
        with self._file.open("a") as file:
            file.writelines(f"{digest([*prompt])} {self._attempt}\n" for prompt in prompts)

    def senders(self, prompt: Sequence[int]) -> set[str]:
        """`this` job, in a start that did not finish, or an `earlier` one."""
        lines = self._file.read_text().splitlines() if self._file.exists() else []
        wanted = digest([*prompt])
        attempts = {line.partition(" ")[2] for line in lines if line.startswith(wanted)}
        return {"this" if attempt == self._attempt else "earlier" for attempt in attempts}
