"""Runs one program, keeps its log, and ends all its processes when its owner ends, in whatever way.

This is a process of its own, so it outlives a `kill -9` of its owner just long enough to clean up.
Its orders are one line of JSON on stdin, and the end of stdin tells it to stop.
"""

import contextlib
import ctypes
import fcntl
import json
import os
import select
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import psutil

_OWNERS = "DRAFTGATE_OWNERS"
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_WATCH_S = 0.1
_SEARCH_S = 2.0  # A search for new process groups reads every process of the machine.
_KILL_S, _CLEANUP_S = 5.0, 30.0
# It runs its command when its input ends, and so also if the keeper is killed. A container may
# still be in the making then, hence the second try.
_WARDEN = """exec 3<&0; (
  trap "" HUP INT TERM PIPE; read _
  for pause in 0.3 0; do eval "$CLEANUP" >/dev/null 2>&1; sleep $pause; done
) <&3 &"""


@dataclass(frozen=True, slots=True)
class Orders:
    words: list[str]
    environment: dict[str, str]
    log: str | None = None  # Without one, it writes to its owner's stderr.
    secrets: list[str] = field(default_factory=list)  # Masked in the log.
    folder: str = "."
    # It stays in the terminal's process group, keeps its stdout, and is stopped as by Ctrl-C.
    foreground: bool = False
    grace_s: float = 5.0  # From being asked to stop until it is killed.
    cleanup: list[str] = field(default_factory=list)  # A command for what no signal can end.


def own_servers() -> None:
    """For a bare Snakemake, whose jobs outlive it: their servers on this host are not to."""
    me = f"{os.getpid()}@{socket.gethostname()}"
    os.environ[_OWNERS] = f"{os.environ.get(_OWNERS, '')} {me}".strip()


def _owner_ended() -> bool:
    if select.select([sys.stdin], [], [], 0)[0]:
        return True
    owners = (word.split("@", 1) for word in os.environ.get(_OWNERS, "").split())
    try:
        here = [psutil.Process(int(pid)) for pid, host in owners if host == socket.gethostname()]
        return any(owner.status() == psutil.STATUS_ZOMBIE for owner in here)
    except psutil.NoSuchProcess:
        return True


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value)


def _descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


@contextlib.contextmanager
def _warden(orders: Orders) -> Iterator[None]:
    """Its shell is no descendant of ours, so nothing that ends those ends it."""
    if not orders.cleanup:
        yield
        return
    shell = subprocess.Popen(
        ["/bin/sh", "-c", _WARDEN],
        cwd=orders.folder,
        env=orders.environment | {"CLEANUP": shlex.join(orders.cleanup)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    shell.wait()
    try:
        yield
    finally:
        with contextlib.suppress(subprocess.TimeoutExpired):
            shell.communicate(timeout=_CLEANUP_S)


def _groups() -> set[int]:
    found = set()
    for process in _descendants():
        with contextlib.suppress(OSError):
            found.add(os.getpgid(process.pid))
    return found - {os.getpgrp()}


class _Tripwires:
    """Has Linux kill process groups if the keeper itself is killed, and so can do nothing.

    Each group gets a pipe. When one end of it closes, the kernel signals the other end's owner.
    """

    def __init__(self) -> None:
        self._pipes: dict[int, tuple[int, int]] = {}

    def cover(self, groups: set[int]) -> None:
        if sys.platform != "linux":
            return
        for group in self._pipes.keys() - groups:
            for end in self._pipes[group]:
                fcntl.fcntl(end, fcntl.F_SETFL, 0)
            for end in self._pipes.pop(group):
                os.close(end)
        for group in groups - self._pipes.keys():
            with contextlib.suppress(OSError):  # It may have ended since.
                self._pipes[group] = os.pipe()
                for end in self._pipes[group]:
                    fcntl.fcntl(end, fcntl.F_SETOWN, -group)
                    fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
                    fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)


def _start(orders: Orders) -> subprocess.Popen[bytes]:
    to_log = subprocess.PIPE if orders.log else None
    return subprocess.Popen(
        orders.words,
        cwd=orders.folder,
        env=orders.environment,
        stdin=subprocess.DEVNULL,
        stdout=None if orders.foreground else to_log,
        stderr=to_log if orders.foreground else subprocess.STDOUT,
        start_new_session=not orders.foreground,
        preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
    )


def _copy(lines: IO[bytes] | None, orders: Orders) -> None:
    secrets = sorted(orders.secrets, key=len, reverse=True)
    for line in lines or ():
        for secret in secrets:
            line = line.replace(secret.encode(), b"***")
        # On a full disk the pipe must still be drained.
        with contextlib.suppress(OSError), Path(str(orders.log)).open("ab") as file:
            file.write(line)


def _watch(program: subprocess.Popen[bytes], orders: Orders, signals: list[int]) -> int | None:
    """Its exit status, or None if it is to be stopped."""
    tripwires, search_at = _Tripwires(), 0.0
    while not (signals or _owner_ended()):
        # A foreground program's servers have keepers of their own, which stop them gently.
        if not orders.foreground and time.monotonic() > search_at:
            tripwires.cover(_groups())
            search_at = time.monotonic() + _SEARCH_S
        pid, status = os.waitpid(-1, os.WNOHANG)  # Adopted workers must be collected too.
        if pid == program.pid:
            program.returncode = os.waitstatus_to_exitcode(status)
            return program.returncode
        time.sleep(0 if pid else _WATCH_S)
    return None


def _send(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def _end(program: subprocess.Popen[bytes], orders: Orders, signals: list[int]) -> None:
    family = _descendants()
    if orders.foreground:
        if signal.SIGINT not in signals:  # A second one would cut its cleaning up short.
            _send(family, signal.SIGINT)
        psutil.wait_procs(family, orders.grace_s)
    else:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(program.pid, signal.SIGTERM)
            program.wait(orders.grace_s)
        with contextlib.suppress(OSError):
            os.killpg(program.pid, signal.SIGKILL)
    family += _descendants()
    _send(family, signal.SIGKILL)
    psutil.wait_procs(family, _KILL_S)


def main() -> int:
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, lambda got, _: signals.append(got))
    orders = Orders(**json.loads(sys.stdin.readline()))
    with _warden(orders):
        return _keep(orders, signals)


def _keep(orders: Orders, signals: list[int]) -> int:
    _prctl(
        _PR_SET_CHILD_SUBREAPER, 1
    )  # A worker whose parent dies becomes ours, and stays in sight.
    try:
        program = _start(orders)
    except OSError as error:
        if orders.log:
            Path(orders.log).write_text(f"{error}\n")
        else:
            print(error, file=sys.stderr)
        return 126
    output = program.stdout or program.stderr
    copying = threading.Thread(target=_copy, args=(output, orders), daemon=True)
    copying.start()
    status = _watch(program, orders, signals)
    if orders.cleanup:  # At once, since a keeper above this one allows only a few seconds.
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(
                orders.cleanup,
                cwd=orders.folder,
                env=orders.environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_CLEANUP_S,
                start_new_session=True,
            )
    # What a foreground program leaves on purpose, such as a shared SSH connection, may stay.
    if signals or status is None or status < 0 or not orders.foreground:
        _end(program, orders, signals)
    copying.join(1.0)
    return 1 if status is None else status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main())
