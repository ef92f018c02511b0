"""The servers of one job: which of them run, and what each has been sent since it started."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

from draftgate.backends.servers.command import Command
from draftgate.backends.servers.containers import Container
from draftgate.backends.servers.footprint import footprint, identity_of, loaded_by
from draftgate.backends.servers.running import (
    close_server,
    dialect_of,
    help_of,
    identify,
    open_server,
    serving_process,
)
from draftgate.backends.servers.server import Server
from draftgate.errors import EvidenceError
from draftgate.evidence.job import Job
from draftgate.host.child import listener
from draftgate.host.gpus import is_unseen
from draftgate.host.machine import free_bytes
from draftgate.settings.secrets import restored
from draftgate.settings.server import ORDINARY, ConnectionSettings, Endpoint
from draftgate.subjects.server.hidden import HiddenFiles, hashes_of
from draftgate.subjects.server.ledger import Ledger
from draftgate.subjects.server.outsiders import Outsiders
from draftgate.subjects.server.records import OnServers, endpoints_of

_MOUNTED = Path("/draftgate")
_HEADROOM = 1.25  # A speculative server holds more than the ordinary one.


@dataclass(frozen=True, slots=True)
class ServerRow:
    arm: str
    build: str
    model: str  # Its last name only.
    context: int | None
    resident_bytes: int | None  # None for a URL, and for a container.
    build_in_key: bool = True  # The program that really answers was hashed.
    work_in_sight: bool = True  # Its use of the processor can be told from other work.


class Fleet:
    """A context, at whose end every server is gone and its log is kept.

    Unless they run `together`, asking for one server stops the others.
    """

    def __init__(
        self, job: Job, *, together: bool = False, warm_up: Callable[[Server], object] | None = None
    ) -> None:
        self._job, self.together, self._warm_up = job, together, warm_up
        self._planned = job.settings(OnServers)
        self._client = self._planned.client
        self.endpoints = endpoints_of(job)
        self.dialect = dialect_of(self._client)
        self._connecting = ConnectionSettings(
            **{key: job.config["server"][key] for key in ConnectionSettings.model_fields}
        )
        self.start_s = 0.0  # Of the last start.
        self._fresh_bytes: dict[str, int] = {}  # Resident, before its first request.
        self._open: dict[str, Server] = {}
        self._began, self._hidden = time.time(), dict[str, dict[Path, str]]()
        self._sent: dict[str, set[tuple[int, ...]]] = {}
        self._ledgers = {
            name: Ledger(job.folder, one)
            for name, one in self.endpoints.items()
            if one.url and one.remembers
        }
        self._free_before, self.outsiders = free_bytes(), Outsiders()

    def __enter__(self) -> Self:
        for name in self._job.ingredients.inputs:
            self._job.input(name)
        self._job.vouch = self._check_urls
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self._check_urls()
        finally:
            for name in [*self._open]:
                self._close(name)
        for name, hashes in self._hidden.items():
            HiddenFiles(self._job.results, self.endpoints[name]).note(hashes)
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
            if not self.is_in_sight(name):
                self.outsiders.add(name, self._process_of(name))
            else:
                self._check_hidden(name)
            self._check_identity(name)
            if self._warm_up:
                self._warm_up(self._open[name])
        if name in self._ledgers:
            self._ledgers[name].add(prompts)
        self._sent.setdefault(name, set()).update(prompts)
        return self._open[name]

    def ordinary(self) -> Server:
        return self.server(ORDINARY)

    def add(self, name: str, flags: str, *, reads: Path | None = None) -> None:
        """An arm of the ordinary command. One of that name with other flags is stopped.

        It finds the folder that it `reads` where `shown` says.
        """
        command = self.endpoints[ORDINARY].command or ""
        if reads and self.command(ORDINARY).container:
            command = Container.mounting(restored(command), reads, _MOUNTED)
        endpoint = Endpoint(command=command or None, flags=flags)
        remembers = self._client.reuse or not self.dialect.forgets(endpoint.line)
        endpoint = endpoint.model_copy(update={"remembers": remembers})
        if self.endpoints.get(name, endpoint) != endpoint:
            self.release(name)
        self.endpoints[name] = endpoint

    def shown(self, folder: Path) -> Path:
        return _MOUNTED if self.command(ORDINARY).container else folder

    def help(self) -> str:
        log = self._job.folder / "logs" / "ordinary.help.log"
        return help_of(self.command(ORDINARY), self.dialect, log)

    def command(self, name: str) -> Command:
        return Command.of(self.endpoints[name], self._connecting.directory)

    def is_in_sight(self, name: str) -> bool:
        """Its processes are our own, so we see their memory and their work."""
        return not (self.endpoints[name].url or self.command(name).container)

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
        return child.resident_bytes() if child and self.is_in_sight(name) else None

    def row(self, name: str) -> ServerRow:
        server = self.server(name)
        said, _ = server.connection.persist(server.describe)
        model, resident = Path(said.model).name, self.resident_bytes(name)
        known = self._is_hashed(name), self.outsiders.shows([name])
        return ServerRow(name, said.build, model, said.context, resident, *known)

    def room(self) -> int:
        """For so many more servers. Judged while the ordinary one alone has been started."""
        if not (child := self._open[ORDINARY].connection.child):
            return 1
        resident, free = self.resident_bytes(ORDINARY), free_bytes()
        on_gpus = [a - b for a, b in zip(self._free_before[1:], free[1:], strict=False)]
        if not resident or is_unseen(child.devices(), nvml_saw_it=max(on_gpus, default=0) > 0):
            return 0
        taken = zip([resident, *on_gpus], free, strict=False)
        return min(int(left / (_HEADROOM * own)) for own, left in taken if own > 0)

    def _process_of(self, name: str) -> psutil.Process | None:
        server, endpoint = self._open[name], self.endpoints[name]
        if not (child := server.connection.child):
            return serving_process(server, endpoint)
        container, since = self.command(name).container, time.time() - self.start_s
        return container.process(child.orders, since) if container else None

    def _check_hidden(self, name: str) -> None:
        server = self._open[name]
        if not (process := listener(server.connection.port or 0)):
            return
        named = footprint(self.command(name), self.dialect, asks_hub=False)
        model = "" if named.has_model else server.connection.persist(server.describe)[0].model
        hashed = {file.resolve() for file in named.files}
        loaded = loaded_by(process, model, self.dialect)
        hashes = hashes_of(one for one in loaded if one.resolve() not in hashed)
        planned = self._planned.replaced.get(name if name in self._planned.servers else ORDINARY)
        HiddenFiles(self._job.results, self.endpoints[name]).check(hashes, planned or {})
        # What was written since the job began is a copy that the launcher made for itself.
        older = {file: one for file, one in hashes.items() if file.stat().st_ctime < self._began}
        self._hidden[name] = older | self._hidden.get(name, {})

    def _is_hashed(self, name: str) -> bool:
        if not self.is_in_sight(name):
            return True
        files = [Path(self._job.input(one)) for one in self._job.ingredients.inputs]
        process = listener(self._open[name].connection.port or 0)
        program = Path((process and process.as_dict(["exe"])["exe"]) or "")
        if program.name.lower().startswith("python"):
            return any(file.name == "RECORD" or file.suffix == ".py" for file in files)
        return program in files

    def _ours(self) -> list[str]:
        return [name for name in self._open if not self.endpoints[name].url]

    def _close(self, name: str) -> None:
        self._sent.pop(name, None)
        self.outsiders.remove(name)
        close_server(self._open.pop(name))

    def _check_urls(self) -> None:
        for name in self._open.keys() - set(self._ours()):
            self._check_identity(name)

    def _check_identity(self, name: str) -> None:
        """An arm that the gate found has the ordinary server's command."""
        endpoint, planned = self.endpoints[name], self._planned.identities
        if endpoint.url:
            found, what = identify(self._open[name], endpoint)[1], "what answered at its URL"
        else:
            found = identity_of(self.command(name), self.dialect)
            what = "the image, with the variables, that its command had"
        if found != planned.get(name if name in self._planned.servers else ORDINARY, ""):
            raise EvidenceError(
                f"the server `{name}` is not {what} when this run was planned; start the run again"
            )
        if (commits := self._planned.commits) and not endpoint.url:
            loaded = footprint(self.command(name), self.dialect, asks_hub=False).commits
            if moved := [one for one, was in commits.items() if (loaded.get(one) or was) != was]:
                raise EvidenceError(
                    f"the server's cache has a commit of {moved[0]} that this run was not planned "
                    "with; start the run again. If the server never fetches it, put "
                    "HF_HUB_OFFLINE=1 in the command"
                )
