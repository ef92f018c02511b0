"""`draftgate ui`: MLflow's server over the index, on loopback, for as long as the command runs."""

import contextlib
import http.client
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import webbrowser
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import psutil

from draftgate.errors import ConfigError, DraftgateError, EvidenceError
from draftgate.evidence.attempts import attempt_folders
from draftgate.tracking.database import ENVIRONMENT, Database, uri
from draftgate.tracking.refresh import refresh_index, studies_page

_HOST = "127.0.0.1"
_SWITCHED_OFF = ("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "MLFLOW_ENABLE_AI_GATEWAY")
_START_S, _STOP_S = 180, 5


def serve(root: Path, port: int, *, include_private: bool) -> int:
    """Returns 0 once it is stopped by Ctrl-C, SIGTERM or a closed terminal."""
    if not attempt_folders(root):
        raise EvidenceError(f"there are no results in {root}; make some with: draftgate run")
    _check_port(port)
    if note := refresh_index(root, include_private=include_private):
        print(note, file=sys.stderr)
    database, url = Database(root), f"http://{_HOST}:{port}/{studies_page(root)}"
    print("Starting MLflow ...", file=sys.stderr, flush=True)
    with (
        tempfile.TemporaryFile("w+") as log,
        _stop_signals() as stop,
        _running(database, port, log) as server,
    ):
        deadline, ready = time.monotonic() + _START_S, False
        while not stop:
            if server.poll() is not None or (not ready and time.monotonic() > deadline):
                log.seek(0)
                last = (log.read().strip().splitlines() or ["it did not answer"])[-1]
                raise DraftgateError(f"MLflow's server failed: {last}")
            if not ready and (ready := answers(port)):
                print(f"MLflow is at {url} (Ctrl-C stops it)", flush=True)
                _open_browser(url)
            time.sleep(0.2)
    return 0


def _check_port(port: int) -> None:
    if not 0 < port < 65536:
        raise ConfigError(f"--port must be from 1 to 65535, not {port}")
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise ConfigError(
            f"port {port} is not free ({cause}); choose another with --port"
        ) from None


@contextlib.contextmanager
def _running(database: Database, port: int, log: IO[str]) -> Iterator[subprocess.Popen]:
    """The server starts children of its own, so it gets a process group, and that is ended."""
    command = [
        *(sys.executable, "-m", "mlflow", "server", "--host", _HOST, "--port", str(port)),
        *("--backend-store-uri", uri(database.path), "--workers", "1", "--no-serve-artifacts"),
        *("--default-artifact-root", database.artifacts.as_uri()),
    ]
    # The user's own MLFLOW_ settings are for another server, and could open this one up.
    inherited = {name: value for name, value in os.environ.items() if "MLFLOW_" not in name}
    environment = inherited | ENVIRONMENT | dict.fromkeys(_SWITCHED_OFF, "false")
    server = subprocess.Popen(
        command,
        cwd=database.folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        start_new_session=True,
    )
    try:
        yield server
    finally:
        _end(server)


def _end(server: subprocess.Popen) -> None:
    children = []
    with contextlib.suppress(psutil.Error):
        children = psutil.Process(server.pid).children(recursive=True)
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(server.pid, number)
        deadline = time.monotonic() + _STOP_S
        while (server.poll() is None or any(map(_lives, children))) and time.monotonic() < deadline:
            time.sleep(0.05)


def _lives(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@contextlib.contextmanager
def _stop_signals() -> Iterator[list[int]]:
    """They are noted and not raised, so that a second Ctrl-C cannot cut the cleaning up short."""
    seen: list[int] = []
    stops = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = {stop: signal.signal(stop, lambda number, _: seen.append(number)) for stop in stops}
    try:
        yield seen
    finally:
        for stop, handler in before.items():
            signal.signal(stop, handler)


def answers(port: int) -> bool:
    """Not through urllib, which would ask a configured proxy."""
    with (
        contextlib.suppress(OSError, http.client.HTTPException),
        contextlib.closing(http.client.HTTPConnection(_HOST, port, timeout=2)) as connection,
    ):
        connection.request("GET", "/health")
        return connection.getresponse().status == http.client.OK
    return False


def _open_browser(url: str) -> None:
    """Without a display, `webbrowser` would start a text browser in this terminal."""
    if sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & os.environ.keys():
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
