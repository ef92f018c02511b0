"""A server's command: the words to run, and the local files that they name."""

import contextlib
import difflib
import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from draftgate.errors import ConfigError
from draftgate.host.child import LOOPBACK
from draftgate.settings.secrets import restored
from draftgate.settings.server import Endpoint

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_READ_SUFFIXES = {".gguf", ".safetensors", ".jinja", ".py", ".sh", ".yaml", ".yml"}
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

    def listening_on(self, port: int) -> list[str]:
        """A user's usual command, made to listen on loopback at that port."""
        words = [word.replace("{port}", str(port)) for word in self.words]
        if words == self.words and not any("{port}" in one for one in self.variables.values()):
            _set(words, "--port", str(port))
        # vLLM alone listens everywhere by default. Another program might not know the flag.
        is_vllm = any(Path(word).name.partition(".entrypoints")[0] == "vllm" for word in words)
        if is_vllm or self.value("--host"):
            _set(words, "--host", LOOPBACK)
        return words

    def build_files(self, patterns: Sequence[str]) -> list[Path]:
        folders = {self.program.parent, self.program.resolve().parent}
        found = {file for folder in folders for one in patterns for file in folder.glob(one)}
        libraries = {file.resolve() for file in found if file.is_file()}
        return [self.program.resolve(), *sorted(libraries)]

    def named_files(self) -> list[Path]:
        """Its models, templates and scripts. Any other file may be one that it writes."""
        texts = (text for word in self.words[1:] for text in _texts(word))
        found = (file for text in texts for file in model_files(str(self.folder / text)))
        return list(dict.fromkeys(found))


def model_files(text: str) -> list[Path]:
    """What `text` names, if it is a checkpoint's folder or a file that a server reads."""
    with contextlib.suppress(OSError, ValueError):  # It need not be a path at all.
        path = Path(text)
        if any((path / name).is_file() for name in ("config.json", "adapter_config.json")):
            return [path]
        if path.suffix.lower() in _READ_SUFFIXES and path.is_file():
            stem = re.sub(r"-\d{5}-of-\d{5}\.gguf$", "-", path.name)
            split = (one for one in path.parent.glob("*-of-*.gguf") if one.name.startswith(stem))
            return [path] if stem == path.name else sorted(split)
    return []


def added_flags(ordinary: Endpoint, arm: Endpoint) -> str | None:
    """What the arm's command has beyond the ordinary one. None if they differ in more."""
    if not (ordinary.line and arm.line):
        return None
    before, after = shlex.split(ordinary.line), shlex.split(arm.line)
    steps = difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    if any(kind in ("replace", "delete") for kind, *_ in steps):
        return None
    return shlex.join(word for kind, _, _, a, b in steps if kind == "insert" for word in after[a:b])


def _texts(word: str) -> Iterator[str]:
    """The word, what follows its `=`, and the values of JSON in either."""
    for text in (word, word.partition("=")[2]) if "=" in word else (word,):
        yield text or word
        with contextlib.suppress(ValueError, AttributeError):
            yield from (
                value for value in json.loads(text).values() if value and isinstance(value, str)
            )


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
