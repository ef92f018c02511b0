"""A server's `docker run`, made safe to start and stop many times."""

import contextlib
import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

import psutil

from draftgate.errors import ConfigError
from draftgate.host.child import LOOPBACK
from draftgate.host.keeper import Orders

_CLIENTS = {"docker", "podman", "nerdctl"}
# Any other option of `run` takes a value.
_SWITCHES = {
    *("-d", "--detach", "-i", "--interactive", "-t", "--tty", "-P", "--publish-all", "-q"),
    *("--quiet", "--rm", "--rmi", "--replace", "--init", "--privileged", "--read-only"),
    *("--no-healthcheck", "--oom-kill-disable", "--sig-proxy", "--disable-content-trust"),
    *("--use-api-socket", "--env-host", "--no-hosts", "--http-proxy", "--tls-verify"),
}
# These would publish it widely, outlive the run, need a terminal, or clash with a second start.
_DROPPED = {
    *("-p", "--publish", "-P", "--publish-all", "-d", "--detach", "--restart", "--rm", "--rmi"),
    *("-i", "--interactive", "-t", "--tty", "--name", "--replace", "--cidfile", "--pull"),
}
_RUN = re.compile(rf"(?<![\w.-])({'|'.join(_CLIENTS)})( -\S+( \S+)?)*( container)? run\b")
_SHELL = re.compile(r"\$[({A-Za-z_]")
_INSPECT_S = 60
_CLOCK_S = 2.0  # The start of a process is known only so well.

Option = tuple[str, str | None]


@dataclass(frozen=True, slots=True)
class Container:
    client: list[str]  # As `sudo docker`.
    options: list[Option]
    image: str
    arguments: list[str]

    @classmethod
    def of(cls, words: Sequence[str]) -> Self | None:
        """None if the command starts no container."""
        clients = (at for at, word in enumerate(words[:-1]) if Path(word).name in _CLIENTS)
        at = next(clients, None)
        if at is None or (at and words[at + 1] not in ("run", "container", "compose")):
            return None
        left = [*words[at + 1 + (words[at + 1] == "container") :]]
        if not left or left.pop(0) != "run":
            raise ConfigError(
                f"of {words[at]}'s commands, only `{words[at]} run` on this machine can start a "
                "server; start any other yourself, and give its url"
            )
        options: list[Option] = []
        while left and left[0].startswith("-"):
            options += [(flag, one and _expanded(one)) for flag, one in _options(left)]
        if not left:
            raise ConfigError(f"`{words[at]} run` names no image")
        return cls([*words[: at + 1]], options, left[0], left[1:])

    @staticmethod
    def refuse_hidden(words: Sequence[str]) -> None:
        """We could not confine, identify or remove one that a shell or a script starts."""
        if found := _RUN.search(" ".join(words)):
            raise ConfigError(
                f"the server's command hides a `{found[1]} run`. Give that itself as the command, "
                "with no option before `run`, or start it yourself and give its url"
            )

    @staticmethod
    def mounting(command: str, folder: Path, at: Path) -> str:
        option = shlex.quote(f"--volume={folder}:{at}:ro")
        return _RUN.sub(lambda run: f"{run[0]} {option}", command, count=1)

    def values(self, *flags: str) -> list[str]:
        return [value for flag, value in self.options if flag in flags and value]

    @property
    def shares_network(self) -> bool:
        return "host" in self.values("--network", "--net")

    def words(self, name: str, port: int, usual_port: int | None) -> list[str]:
        """It is published on loopback alone, at `port`. `usual_port` is the server's own."""
        own = [f"{flag}={value}" if value is not None else flag for flag, value in self.options]
        kept = [word for word in own if word.partition("=")[0] not in _DROPPED]
        if not self.shares_network:
            kept.append(f"--publish={LOOPBACK}:{port}:{self._inner_port(usual_port)}")
        return [*self.client, "run", "--rm", f"--name={name}", *kept, self.image, *self.arguments]

    def removal(self, name: str) -> list[str]:
        return [*self.client, "rm", "--force", "--volumes", name]

    def process(self, started: Orders, since: float) -> psutil.Process | None:
        """None where the engine is in a virtual machine, whose process ids are not ours."""
        words = [*self.client, "inspect", "--format", "{{.State.Pid}}", started.cleanup[-1]]
        with contextlib.suppress(subprocess.SubprocessError, ValueError, psutil.Error):
            pid = subprocess.check_output(words, env=started.environment, timeout=_INSPECT_S)
            if (process := psutil.Process(int(pid))).create_time() > since - _CLOCK_S:
                return process
        return None

    def digest(self, environment: Mapping[str, str]) -> str:
        if flag := next((flag for flag, one in self.options if _SHELL.search(one or "")), None):
            raise ConfigError(f"{flag} has a variable that is not set, or a $(...); write it out")
        if environment.get("DOCKER_HOST", "").partition(":")[0] not in ("", "unix"):
            raise ConfigError("DOCKER_HOST names another machine; start it there, and give its url")
        words = [*self.client, "image", "inspect", "--format", "{{.Id}}", self.image]
        try:
            done = subprocess.run(
                words, env=environment, capture_output=True, text=True, timeout=_INSPECT_S
            )
        except subprocess.TimeoutExpired:
            raise ConfigError(f"{self.client[-1]} does not answer; is its engine up?") from None
        if done.returncode or not done.stdout.strip():
            raise ConfigError(
                f"the image {self.image} cannot be identified ({' '.join(done.stderr.split())}); "
                f"if it is not here yet, run: {' '.join(self.client)} pull {self.image}"
            )
        return done.stdout.strip()

    def on_host(self, path: str) -> str | None:
        """Where a path in the container is mounted from, if it is."""
        inner = PurePosixPath(*self.values("-w", "--workdir")[-1:], path)
        mounts = sorted(self._mounts(), key=lambda mount: -len(mount[1]))
        found = (
            str(Path(source).expanduser() / inner.relative_to(target))
            for source, target in mounts
            if inner.is_relative_to(target)
        )
        return next(found, None)

    def _mounts(self) -> Iterator[tuple[str, str]]:
        for value in self.values("-v", "--volume"):
            source, target, *_ = [*value.split(":"), ""]
            if target:
                yield source, target
        for value in self.values("--mount"):
            parts = dict(part.partition("=")[::2] for part in value.split(","))
            source = parts.get("source") or parts.get("src", "")
            target = parts.get("target") or parts.get("dst") or parts.get("destination", "")
            if source and target:
                yield source, target

    def _inner_port(self, usual: int | None) -> str:
        published = [
            one.rpartition(":")[2].partition("/")[0] for one in self.values("-p", "--publish")
        ]
        words = " ".join(self.arguments).replace("--port=", "--port ").split()
        given = [words[at + 1] for at, word in enumerate(words[:-1]) if word == "--port"]
        if given or (published and str(usual) not in published):
            return given[-1] if given else published[0]
        if not usual:
            raise ConfigError("say at which port the container listens, as in -p 8000:8000")
        return str(usual)


def _expanded(value: str) -> str:
    """As a shell would have it. The client starts in the server's folder."""
    return os.path.expandvars(re.sub(r"\$(PWD\b|\{PWD\}|\(pwd\))", ".", value))


def _options(left: list[str]) -> Iterator[Option]:
    """Takes one word from `left`, and its value. Short options may share a word, as in `-it`."""
    word = left.pop(0)
    while not word.startswith("--") and word[:2] in _SWITCHES and word[2:3].isalpha():
        yield word[:2], None
        word = f"-{word[2:]}"
    flag, joined, value = word.partition("=")
    if not word.startswith("--") and len(word) > 2:
        flag, joined, value = word[:2], "=", word[2:].removeprefix("=")
    if joined:
        yield flag, value
    else:
        yield flag, None if flag in _SWITCHES or not left else left.pop(0)
