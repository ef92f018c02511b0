"""Tell the work of a server in a container or at a URL from other work."""

import time
from collections.abc import Iterable

import psutil

from draftgate.backends.servers.server import Server
from draftgate.host.contention import family_cpu_s

_SETTLING_S = 0.2  # A request of ours that has just ended may still be counted.


class Outsiders:
    def __init__(self) -> None:
        self._running: dict[str, psutil.Process] = {}
        self._unseen: set[str] = set()
        self._ended_s = 0.0

    def add(self, name: str, process: psutil.Process | None) -> None:
        """Without a process, its work would pass for another's."""
        if not process:
            self._unseen.add(name)
        elif psutil.Process() not in (process, *process.parents()):
            self._running[name] = process

    def remove(self, name: str) -> None:
        """Before it is stopped."""
        process = self._running.pop(name, None)
        if process and process not in self._running.values():
            self._ended_s += family_cpu_s(process)

    def shows(self, names: Iterable[str]) -> bool:
        return self._unseen.isdisjoint(names)

    def cpu_s(self) -> float:
        return self._ended_s + sum(map(family_cpu_s, {*self._running.values()}))


def other_requests(server: Server) -> int:
    """Asked while we send it none."""
    if not server.running_requests():
        return 0
    time.sleep(_SETTLING_S)
    return server.running_requests()
