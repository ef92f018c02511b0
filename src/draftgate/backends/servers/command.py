"""A server's command: the words to run, where, and with which variables."""

import difflib
import os
import re
import shlex
import shutil
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from draftgate.backends.servers.containers import Container
from draftgate.errors import ConfigError
from draftgate.host.child import LOOPBACK
from draftgate.host.keeper import Orders
from draftgate.settings.secrets import restored
from draftgate.settings.server import Endpoint

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
# Snakemake sets these for its jobs. A server is to have its own defaults, or the command's.
_THREAD_VARIABLE = re.compile(r"(OMP|GOTO|OPENBLAS|MKL|NUMEXPR)_NUM_THREADS|VECLIB_MAXIMUM_THREADS")


@dataclass(frozen=True, slots=True)
class Command:
    variables: dict[str, str]  # As in `CUDA_VISIBLE_DEVICES=0 vllm serve`.
    words: list[str]
    folder: Path = Path()  # Where it starts.

    @classmethod
    def of(cls, endpoint: Endpoint, directory: str | None = None) -> "Command":
        parts = (restored(part) for part in (endpoint.command, endpoint.flags) if part)
        words, variables = shlex.split(" ".join(parts)), {}
        if len(words) > 1 and Path(words[0]).name == "env" and _ASSIGNMENT.match(words[1]):
            del words[0]
        while words and _ASSIGNMENT.match(words[0]):
            name, _, value = words.pop(0).partition("=")
            variables[name] = value
        if not words:
            raise ConfigError(f"`{endpoint.line}` names no program")
        if not (folder := Path(directory or "").expanduser()).is_dir():
            raise ConfigError(f"server.directory: {folder} is no folder")
        return cls(variables, [os.path.expanduser(word) for word in words], folder)  # noqa: PTH111

    def environment(self, port: int = 0) -> dict[str, str]:
        ours = os.environ.items()
        kept = {
            name: value
            for name, value in ours
            if not (_THREAD_VARIABLE.fullmatch(name) or name.startswith("DRAFTGATE_WITHHELD"))
        }
        return kept | {
            name: one.replace("{port}", str(port)) for name, one in self.variables.items()
        }

    @property
    def program(self) -> Path:
        name = (self.folder / self.words[0]).absolute() if "/" in self.words[0] else self.words[0]
        if not (found := shutil.which(name, path=self.environment().get("PATH"))):
            raise ConfigError(f"the server's program {self.words[0]} was not found; is it on PATH?")
        return Path(found)

    def value(self, flag: str) -> str | None:
        at = _value_at(self.words, flag)
        return None if at is None else self.words[at].removeprefix(f"{flag}=")

    @property
    def container(self) -> Container | None:
        return Container.of(self.words)

    def on_host(self, path: str) -> Path | None:
        """A path as its server sees it. None if that lies in a container alone."""
        mounted = container.on_host(path) if (container := self.container) else path
        return None if mounted is None else self.folder / os.path.expanduser(mounted)  # noqa: PTH111

    def orders(
        self, port: int, usual_port: int | None, log: Path, secrets: Iterable[str]
    ) -> Orders:
        """To start a user's usual command so that it listens on loopback, at `port`."""
        words, cleanup = [word.replace("{port}", str(port)) for word in self.words], []
        is_placed = words != self.words or any("{port}" in one for one in self.variables.values())
        container = Container.of(words)
        if not container or container.shares_network:
            own = container.arguments if container else words
            if not is_placed:
                _set(own, "--port", str(port))
            # These listen everywhere by default. Another program might not know the flag.
            is_vllm = any(Path(word).name.partition(".entrypoints")[0] == "vllm" for word in words)
            if is_vllm or (container and usual_port) or _value_at(own, "--host") is not None:
                _set(own, "--host", LOOPBACK)
        if container:
            name = f"draftgate-{uuid.uuid4().hex[:12]}"
            words, cleanup = container.words(name, port, usual_port), container.removal(name)
        environment, folder = self.environment(port), str(self.folder)
        return Orders(
            words, environment, str(log), [*filter(None, secrets)], folder, cleanup=cleanup
        )


def added_flags(ordinary: Endpoint, arm: Endpoint) -> str | None:
    """What the arm's command has beyond the ordinary one. None if they differ in more."""
    if not (ordinary.line and arm.line):
        return None
    before, after = shlex.split(ordinary.line), shlex.split(arm.line)
    steps = difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    if any(kind in ("replace", "delete") for kind, *_ in steps):
        return None
    return shlex.join(word for kind, _, _, a, b in steps if kind == "insert" for word in after[a:b])


def _value_at(words: Sequence[str], flag: str) -> int | None:
    for at in reversed(range(len(words))):  # The last one counts.
        if words[at].startswith(f"{flag}=") or (at and words[at - 1] == flag):
            return at
    return None


def _set(words: list[str], flag: str, value: str) -> None:
    if (at := _value_at(words, flag)) is None:
        words += [flag, value]
    else:
        words[at] = f"{flag}={value}" if words[at].startswith(f"{flag}=") else value
