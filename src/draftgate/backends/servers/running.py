"""From an entry of the config to a server that answers: start it or reach it, and identify it."""

import contextlib
import os
import pkgutil
import shlex
import subprocess
import time
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from draftgate.backends.servers.command import Command
from draftgate.backends.servers.connection import Connection, Fault
from draftgate.backends.servers.footprint import variables_digest
from draftgate.backends.servers.server import Description, Server
from draftgate.errors import ConfigError, ServerError
from draftgate.evidence.hashing import digest
from draftgate.host.child import LOOPBACK, Child, free_port, is_loopback, listener
from draftgate.settings.secrets import masked, restored, secrets_in
from draftgate.settings.server import (
    DIALECTS,
    ClientSettings,
    ConnectionSettings,
    DialectSettings,
    Endpoint,
)

_READY_POLL_S, _HELP_S = 0.1, 10.0


def dialect_of(settings: DialectSettings) -> type[Server]:
    try:
        found = pkgutil.resolve_name(settings.dialect_class)
    except (ImportError, AttributeError, TypeError, ValueError):
        found = None
    if not (isinstance(found, type) and issubclass(found, Server)):
        raise ConfigError(
            f"server.dialect: {settings.dialect!r} is none of {', '.join(DIALECTS)}, nor the path "
            "of a subclass of Server"
        )
    return found


def open_server(
    name: str,
    endpoint: Endpoint,
    settings: ClientSettings,
    connecting: ConnectionSettings,
    log: Path,
) -> Server:
    """It is ready when this returns. `close_server` must follow."""
    dialect, key = dialect_of(settings), os.environ.get(connecting.api_key_env, "").strip()
    given = [restored(text) for text in (endpoint.url, endpoint.command, endpoint.flags) if text]
    secrets = {secret for text in given for secret in secrets_in(text)}
    child, port, is_first_start = None, free_port(), not log.exists()
    if endpoint.url:
        url = given[0]
    else:
        command, url = Command.of(endpoint, connecting.directory), f"http://{LOOPBACK}:{port}"
        environment, variable = command.environment(port), dialect.KEY_VARIABLE
        own_key = command.value("--api-key") or environment.get(variable, "")
        own_key = own_key or (command.value(variable) if variable else "") or ""
        secrets |= {key, own_key, environment.get("HF_TOKEN", "")}
        key = own_key.split(",")[0] or key
        child = Child(command.orders(port, dialect.PORT, log, secrets))
    connection = Connection(name, url, connecting, key, (secrets | {key}) - {""}, child)
    own = {"model": endpoint.model or settings.model, "fields": endpoint.fields}
    server = dialect(connection, settings.model_copy(update=own))
    try:
        _await(server, connecting.start_timeout_s, port)
    except BaseException as error:
        if isinstance(error, ServerError):
            error.saw_no_request = bool(child) and is_first_start
        close_server(server)
        raise
    return server


def help_of(command: Command, dialect: type[Server], log: Path) -> str:
    """What it prints for `--help`. A script may start a server instead, which is ended."""
    orders = command.orders(free_port(), dialect.PORT, log, secrets_in(shlex.join(command.words)))
    with (
        Child(replace(orders, words=[*orders.words, "--help"])) as child,
        contextlib.suppress(subprocess.TimeoutExpired),
    ):
        child.wait(_HELP_S)
    return log.read_text(errors="replace")


def close_server(server: Server) -> None:
    server.connection.close()
    if server.connection.child:
        server.connection.child.stop()


def identify(server: Server, endpoint: Endpoint) -> tuple[Description, str]:
    """What it says of itself, and a hash that changes when a server behind a URL is changed."""
    said, _ = server.connection.persist(server.describe)
    parts = [said.build, said.model, said.context, said.details]
    if process := process_behind(endpoint):
        own = process.as_dict(["cmdline", "environ"])
        parts += [masked(" ".join(own["cmdline"] or []))]
        parts += [variables_digest(own["environ"] or {}, type(server))]
    return said, digest(parts)[:16]


def is_local(endpoint: Endpoint) -> bool:
    """A URL of this machine."""
    return is_loopback(urlsplit(endpoint.url or "").hostname or "")


def process_behind(endpoint: Endpoint) -> psutil.Process | None:
    """What listens at its URL, if that is on this machine."""
    return listener(urlsplit(str(endpoint.url)).port or 80) if is_local(endpoint) else None


def serving_process(server: Server, endpoint: Endpoint) -> psutil.Process | None:
    """The one behind its URL, unless that may be a proxy: a server's words name its model."""
    if not (process := process_behind(endpoint)):
        return None
    model = Path(server.connection.persist(server.describe)[0].model).name
    words = " ".join(process.as_dict(["cmdline"])["cmdline"] or [])
    return process if model and model in words and server.SHOWS_IDS else None


def _await(server: Server, limit_s: float, port: int) -> None:
    connection, deadline = server.connection, time.monotonic() + limit_s
    child = connection.child

    def ready() -> bool:
        if child and (open_to := {host for host in child.hosts(port) if not is_loopback(host)}):
            raise Fault(f"listens on {min(open_to)}; make its command listen on {LOOPBACK} alone")
        try:
            connection.page(server.HEALTH)
        except Fault as fault:
            # Nothing behind a URL is a mistake. Nothing on our own port is a server that loads.
            if fault.status == 503 or (child and fault.retryable and not child.ending()):
                return False
            raise
        return True

    while not connection.persist(ready)[0]:
        if time.monotonic() > deadline:
            raise connection.error(f"was not ready within server.start_timeout_s, {limit_s:g} s")
        time.sleep(_READY_POLL_S)
    connection.persist(ready)  # It may have begun to listen just after the last look.
