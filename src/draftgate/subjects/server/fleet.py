"""The servers of one job: which of them run, and what each has been sent since it started."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from draftgate.backends.servers.running import (
    close_server,
    dialect_of,
    help_of,
    identify,
    open_server,
)
from draftgate.backends.servers.server import Server
from draftgate.errors import EvidenceError
from draftgate.evidence.job import Job
from draftgate.host.machine import free_bytes
from draftgate.settings.server import ORDINARY, ConnectionSettings, Endpoint
from draftgate.subjects.server.ledger import Ledger
from draftgate.subjects.server.records import OnServers, endpoints_of

_HEADROOM = 1.25  # A speculative server holds more than the ordinary one.


@dataclass(frozen=True, slots=True)
class ServerRow:
    arm: str
    build: str
    model: str  # Its last name only.
    context: int | None
    resident_bytes: int | None  # None for a URL.


class Fleet:
    """A context, at whose end every server is gone and its log is kept.

    Unless they run `together`, asking for one server stops the others.
    """

    def __init__(
        self, job: Job, *, together: bool = False, warm_up: Callable[[Server], object] | None = None
    ) -> None:
        self._job, self.together, self._warm_up = job, together, warm_up
        asked = job.settings(OnServers)
        self._client, self._identities = asked.client, asked.identities
        self.endpoints = endpoints_of(job)
        self.dialect = dialect_of(self._client)
        self._connecting = ConnectionSettings(
            **{key: job.config["server"][key] for key in ConnectionSettings.model_fields}
        )
        self.directory = Path(self._connecting.directory or "").expanduser()
        self.start_s = 0.0  # Of the last start.
        self._fresh_bytes: dict[str, int] = {}  # Resident, before its first request.
        self._open: dict[str, Server] = {}
        self._sent: dict[str, set[tuple[int, ...]]] = {}
        self._ledgers = {
            name: Ledger(job.folder, one)
            for name, one in self.endpoints.items()
            if one.url and one.remembers
        }
        self._free_before = free_bytes()

    def __enter__(self) -> Self:
        for name in self._job.ingredients.inputs:
            self._job.input(name)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            for name in self._open if kind is None else ():
                self._check_identity(name)
        finally:
            for name in [*self._open]:
                self._close(name)
        for log in sorted(self._job.folder.glob("logs/*.log")):
            self._job.keep(log, private=True)

    def server(self, name: str, to_time: Iterable[Sequence[int]] = ()) -> Server:
        """`to_time` has prompts. One of ours that may remember any of them is started anew."""
        endpoint, prompts = self.endpoints[name], set(map(tuple, to_time))
        if endpoint.remembers and not endpoint.url and prompts & self._sent.get(name, set()):
            self._close(name)
        if name not in self._open:
            for other in [] if self.together or endpoint.url else self._ours():
                self._close(other)
            log = self._job.folder / "logs" / f"{name}.log"
            began = time.monotonic()
            self._open[name] = open_server(name, endpoint, self._client, self._connecting, log)
            self.start_s = time.monotonic() - began
            self._fresh_bytes[name] = self.resident_bytes(name) or 0
            self._check_identity(name)
            if self._warm_up:
                self._warm_up(self._open[name])
        if name in self._ledgers:
            self._ledgers[name].add(prompts)
        self._sent.setdefault(name, set()).update(prompts)
        return self._open[name]

    def ordinary(self) -> Server:
        return self.server(ORDINARY)

    def add(self, name: str, flags: str) -> None:
        """An arm of the ordinary command. One of that name with other flags is stopped."""
        endpoint = Endpoint(command=self.endpoints[ORDINARY].command, flags=flags)
        remembers = self._client.reuse or not self.dialect.forgets(endpoint.line)
        endpoint = endpoint.model_copy(update={"remembers": remembers})
        if self.endpoints.get(name, endpoint) != endpoint:
            self.release(name)
        self.endpoints[name] = endpoint

    def help(self) -> str:
        log = self._job.folder / "logs" / "ordinary.help.log"
        return help_of(self.endpoints[ORDINARY], self._connecting, log)

    def extra_bytes(self, name: str) -> int | None:
        """What it held beyond the ordinary server, when each had just started."""
        own, ordinary = (self._fresh_bytes.get(one) for one in (name, ORDINARY))
        return max(0, own - ordinary) if own and ordinary else None

    def release(self, name: str) -> None:
        """Stop a server that will not be needed again."""
        if name in self._ours():
            self._close(name)

    def senders(self, names: Iterable[str], prompt: Sequence[int]) -> set[str]:
        """Who has timed this prompt on such a server: `this` job, or an `earlier` one."""
        ledgers = (self._ledgers[name] for name in names if name in self._ledgers)
        return {sender for ledger in ledgers for sender in ledger.senders(prompt)}

    def resident_bytes(self, name: str) -> int | None:
        child = self._open[name].connection.child if name in self._open else None
        return child.resident_bytes() if child else None

    def row(self, name: str) -> ServerRow:
        said, _ = identify(self.server(name), self.endpoints[name])
        return ServerRow(
            name, said.build, Path(said.model).name, said.context, self.resident_bytes(name)
        )

    def room(self) -> int:
        """For so many more servers. Judged while the ordinary one alone has been started."""
        if not (resident := self.resident_bytes(ORDINARY)):
            return 1
        free = free_bytes()
        taken = [resident, *(a - b for a, b in zip(self._free_before[1:], free[1:], strict=False))]
        return min(
            int(left / (_HEADROOM * own)) for own, left in zip(taken, free, strict=False) if own > 0
        )

    def _ours(self) -> list[str]:
        return [name for name in self._open if not self.endpoints[name].url]

    def _close(self, name: str) -> None:
        self._sent.pop(name, None)
        close_server(self._open.pop(name))

    def _check_identity(self, name: str) -> None:
        planned = self._identities
        if name in planned and identify(self._open[name], self.endpoints[name])[1] != planned[name]:
            raise EvidenceError(
                f"the server `{name}` is not what answered at its URL when this run was planned; "
                "start the run again"
            )
