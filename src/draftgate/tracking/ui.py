"""`draftgate ui`: MLflow's server over the index, on loopback, for as long as the command runs."""

import contextlib
import http.client
import os
import socket
import sys
import tempfile
import threading
import time
import webbrowser
from pathlib import Path

from draftgate.errors import ConfigError, DraftgateError, EvidenceError
from draftgate.evidence.attempts import attempt_folders
from draftgate.host.child import LOOPBACK, Child, signals_interrupt
from draftgate.host.keeper import Orders
from draftgate.tracking.database import ENVIRONMENT, Database, uri
from draftgate.tracking.refresh import refresh_index, studies_page

_SWITCHED_OFF = ("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "MLFLOW_ENABLE_AI_GATEWAY")
_START_S = 180


def serve(root: Path, port: int, *, include_private: bool) -> int:
    """Returns 0 once it is stopped by Ctrl-C, SIGTERM or a closed terminal."""
    if not attempt_folders(root):
        raise EvidenceError(f"there are no results in {root}; make some with: draftgate run")
    _check_port(port)
    if note := refresh_index(root, include_private=include_private):
        print(note, file=sys.stderr)
    database, url = Database(root), f"http://{LOOPBACK}:{port}/{studies_page(root)}"
    print("Starting MLflow ...", file=sys.stderr, flush=True)
    with (
        contextlib.suppress(KeyboardInterrupt),
        signals_interrupt(),
        tempfile.NamedTemporaryFile() as log,
        Child(_orders(database, port, log.name)) as server,
    ):
        deadline = time.monotonic() + _START_S
        while not (server.own_hosts(port) and answers(port)):
            if (ending := server.ending(wait_s=0.2)) or time.monotonic() > deadline:
                raise _failure(server, ending or "did not answer")
        print(f"MLflow is at {url} (Ctrl-C stops it)", flush=True)
        _open_browser(url)
        server.wait()
        raise _failure(server, str(server.ending()))
    return 0


def _failure(server: Child, cause: str) -> DraftgateError:
    return DraftgateError(f"MLflow's server {cause}. {server.tail()}")


def _check_port(port: int) -> None:
    if not 0 < port < 65536:
        raise ConfigError(f"--port must be from 1 to 65535, not {port}")
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise ConfigError(
            f"port {port} is not free ({cause}); choose another with --port"
        ) from None


def _orders(database: Database, port: int, log: str) -> Orders:
    command = [
        *(sys.executable, "-m", "mlflow", "server", "--host", LOOPBACK, "--port", str(port)),
        *("--backend-store-uri", uri(database.path), "--workers", "1", "--no-serve-artifacts"),
        *("--default-artifact-root", database.artifacts.as_uri()),
    ]
    # The user's own MLFLOW_ settings are for another server, and could open this one up.
    inherited = {name: value for name, value in os.environ.items() if "MLFLOW_" not in name}
    environment = inherited | ENVIRONMENT | dict.fromkeys(_SWITCHED_OFF, "false")
    return Orders(command, environment, log, folder=str(database.folder))


def answers(port: int) -> bool:
    """Not through urllib, which would ask a configured proxy."""
    with (
        contextlib.suppress(OSError, http.client.HTTPException),
        contextlib.closing(http.client.HTTPConnection(LOOPBACK, port, timeout=2)) as connection,
    ):
        connection.request("GET", "/health")
        return connection.getresponse().status == http.client.OK
    return False


def _open_browser(url: str) -> None:
    """Without a display, `webbrowser` would start a text browser in this terminal."""
    if sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & os.environ.keys():
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
