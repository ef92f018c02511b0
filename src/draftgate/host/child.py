"""A program that we start under a keeper, seen from its owner: its port, memory, log and end."""

import contextlib
import ipaddress
import json
import os
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import psutil

from draftgate.host import keeper

LOOPBACK = "127.0.0.1"
_TAIL_LINES = 12
_listeners: dict[int, psutil.Process] = {}  # By port. A search reads every socket of the machine.


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host == "localhost"


def listener(port: int) -> psutil.Process | None:
    """The process of this machine that listens there, if we may see it."""
    with contextlib.suppress(psutil.Error):
        if (last := _listeners.get(port)) and last.is_running() and last.status() != "zombie":
            return last
        for link in psutil.net_connections("tcp"):
            if link.status == psutil.CONN_LISTEN and link.laddr[1] == port and link.pid:  # type: ignore[misc]
                _listeners[port] = psutil.Process(link.pid)
                return _listeners[port]
    return None


def _listening(links: list[Any], port: int) -> set[str]:
    return {one.laddr.ip for one in links if one.status == "LISTEN" and one.laddr.port == port}


@contextlib.contextmanager
def signals_interrupt() -> Iterator[None]:
    """SIGTERM and a closed terminal raise KeyboardInterrupt, as Ctrl-C does."""
    heeded = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, signal.default_int_handler) for number in heeded}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Child:
    def __init__(self, orders: keeper.Orders, stdout: int | None = subprocess.DEVNULL) -> None:
        self.orders = orders
        self._log = Path(orders.log) if orders.log else None
        if self._log:
            self._log.parent.mkdir(exist_ok=True)
            self._log.touch()
        self._keeper = subprocess.Popen(
            [sys.executable, "-m", keeper.__name__],
            stdin=subprocess.PIPE,
            stdout=stdout,
            start_new_session=not orders.foreground,
        )
        if pipe := self._keeper.stdin:
            pipe.write(json.dumps(asdict(orders)).encode() + b"\n")
            pipe.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def wait(self, limit_s: float | None = None) -> int:
        """Its exit status, or the negated signal that killed it."""
        status = self._keeper.wait(limit_s)
        return 128 - status if status > 128 else status

    def ending(self, wait_s: float = 0.0) -> str | None:
        """How it ended, if it has."""
        try:
            status = self.wait(wait_s)
        except subprocess.TimeoutExpired:
            return None
        return f"was killed by signal {-status}" if status < 0 else f"exited with {status}"

    def tail(self) -> str:
        if not self._log:
            return ""
        with self._log.open(errors="replace") as lines:
            last = deque((line.strip()[:300] for line in lines if line.strip()), _TAIL_LINES)
        return "\n  ".join([f"The end of {self._log}:", *(last or ["(it is empty)"])])

    def hosts(self, port: int) -> set[str]:
        """The addresses at which it listens on that port."""
        try:  # A container's processes are not its own.
            return _listening(psutil.net_connections("tcp"), port)
        except psutil.Error:  # macOS shows all sockets only to root.
            return self.own_hosts(port)

    def own_hosts(self, port: int) -> set[str]:
        """Those of its own processes alone."""
        found = set()
        for member in self._family():
            with contextlib.suppress(psutil.Error):
                found |= _listening(member.net_connections(), port)
        return found

    def devices(self) -> set[str]:
        """The device files that it has open, where the system shows them."""
        found = set()
        for member in self._family():
            with contextlib.suppress(OSError):
                found |= {os.path.realpath(one) for one in Path(f"/proc/{member.pid}/fd").iterdir()}
        return {path for path in found if path.startswith("/dev/")}

    def resident_bytes(self) -> int:
        total = 0
        for member in self._family():
            with contextlib.suppress(psutil.Error):
                total += member.memory_info().rss
        return total

    def stop(self) -> None:
        """Returns when all its processes have ended."""
        if pipe := self._keeper.stdin:
            pipe.close()
        self._keeper.wait()

    def _family(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            return psutil.Process(self._keeper.pid).children(recursive=True)
        return []
