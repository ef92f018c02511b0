"""What decides which server a command starts: programs, models, settings files and variables."""

import contextlib
import itertools
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from draftgate.backends.servers.command import Command
from draftgate.backends.servers.containers import Container
from draftgate.backends.servers.hub import hub_commit
from draftgate.backends.servers.server import Server
from draftgate.evidence.hashing import digest

_WEIGHTS = {".gguf", ".safetensors"}
_NAMING = {".sh", ".yaml", ".yml", ".ini"}  # What these name counts too.
_LONGEST_NAMING = 1 << 16  # Bytes.
# A file that follows such a flag or key is not the model itself.
_BESIDE_THE_MODEL = re.compile(
    r"lora|draft|spec|mmproj|control.vector|^-(md|mm|sc|hfr?d)\b", re.IGNORECASE
)
# What follows such a flag or key may be fetched from a hub. No other word is looked up there.
_NAMES_A_MODEL = re.compile(
    r"serve|-hf[rd]*|-*([\w-]*[-_])?(model([-_]path)?|hf([-_]repo(-draft)?)?):?", re.IGNORECASE
)
# These say where it listens or who may ask, and not what it answers.
_ACCESS = re.compile(r".*_(KEY|TOKEN|HOST|PORT)")


@dataclass(frozen=True, slots=True)
class Footprint:
    files: list[Path]
    has_model: bool  # Among those, or the commits.
    commits: dict[str, str] = field(default_factory=dict)  # Of the models from a hub.


def footprint(command: Command, dialect: type[Server], *, asks_hub: bool = True) -> Footprint:
    """Any word may be the real program, behind `numactl`, `uv run`, a script or the like."""
    environment, container = command.environment(), command.container
    words = [*command.words]
    for name, value in _variables(environment, dialect).items():
        words += [f"{name}:", value]
    files = (
        [] if container else [one for one in dialect.settings_files(environment) if one.is_file()]
    )
    for file in dict.fromkeys([command.program, *files, *_named(command, words)]):
        words += _words_in(file)
    beside, has_model, commits = False, False, dict[str, str]()
    for before, word in itertools.pairwise(["", *words]):
        if word.startswith("-") or word.endswith(":"):
            beside = bool(_BESIDE_THE_MODEL.search(word.partition("=")[0]))
        files += (named := [*_named(command, [word])])
        has_model |= not beside and any(map(_is_model, named))
        for model in _models_in(before, word):
            revision = None if beside else command.value("--revision")
            may_ask = asks_hub and word in command.words
            if (commit := hub_commit(command, model, revision, may_ask=may_ask)) is not None:
                commits[model] = commit
                has_model |= bool(commit) and not beside
    if container:
        files += [command.folder / name for name in container.values("--env-file")]
    else:
        Container.refuse_hidden(words)
        files[:0] = _build(command, words, dialect)
    return Footprint([*dict.fromkeys(files)], has_model, commits)


def loaded_by(process: psutil.Process, model: str, dialect: type[Server]) -> list[Path]:
    """What a running server names, in its own words or as its `model`. Python is no part of it."""
    own = process.as_dict(["exe", "cmdline", "cwd", "environ"])
    if not (own["exe"] and own["cmdline"] and own["cwd"] and shutil.which(own["exe"])):
        return []
    path = (own["environ"] or {}).get("PATH", os.defpath)
    command = Command({"PATH": path}, [own["exe"], *own["cmdline"]], Path(own["cwd"]))
    link = shutil.which(own["cmdline"][0], path=path)  # An upgrade may point it elsewhere.
    files = [
        *_named(command, [*command.words, model]),
        *([command.folder / link] if link else []),
        *_build(command, command.words, dialect),
    ]
    return [one for one in files if not re.fullmatch(r"python[\d.]*t?", one.name, re.IGNORECASE)]


def identity_of(command: Command, dialect: type[Server]) -> str:
    """Of what is in neither its words nor its files. Empty if there is nothing."""
    environment = command.environment()
    inherited = {name: environment[name] for name in environment.keys() - command.variables.keys()}
    parts = []
    if container := command.container:
        parts.append(container.digest(environment))
        inherited |= dict(
            one.split("=", 1) for one in container.values("-e", "--env") if "=" in one
        )
    return " ".join(filter(None, [*parts, variables_digest(inherited, dialect)]))


def variables_digest(environment: Mapping[str, str], dialect: type[Server]) -> str:
    own = _variables(environment, dialect)
    return digest(own)[:16] if own else ""


def model_files(text: str | Path | None) -> list[Path]:
    """What `text` names, if it is a checkpoint's folder or a file that a server reads."""
    with contextlib.suppress(OSError, ValueError, TypeError):  # It need not be a path at all.
        path = Path(text)  # type: ignore[arg-type]
        if any((path / name).is_file() for name in ("config.json", "adapter_config.json")):
            return [path]
        if path.suffix.lower() in {*_WEIGHTS, *_NAMING, ".jinja", ".py"} and path.is_file():
            stem = re.sub(r"-\d{5}-of-\d{5}\.gguf$", "-", path.name)
            split = (one for one in path.parent.glob("*-of-*.gguf") if one.name.startswith(stem))
            return [path] if stem == path.name else sorted(split)
    return []


def _variables(environment: Mapping[str, str], dialect: type[Server]) -> dict[str, str]:
    own = (name for name in sorted(environment) if name.startswith(dialect.VARIABLES))
    return {name: environment[name] for name in own if not _ACCESS.fullmatch(name)}


def _models_in(before: str, word: str) -> Iterator[str]:
    flag, joined, value = word.partition("=")
    if _NAMES_A_MODEL.fullmatch(flag if joined else before):
        yield value or word
    yield from re.findall(r'''"model":\s*"([^"]+)"''', word)


def _is_model(path: Path) -> bool:
    return (path / "config.json").is_file() or path.suffix.lower() in _WEIGHTS


def _named(command: Command, words: list[str]) -> Iterator[Path]:
    """Its models, templates and scripts. Any other file may be one that it writes."""
    texts = (text for word in words for text in _texts(word))
    return (file for text in texts for file in model_files(command.on_host(text)))


def _texts(word: str) -> Iterator[str]:
    """The word, what follows its `=`, the values of JSON in either, and the words of `sh -c`."""
    for text in filter(None, dict.fromkeys([word, word.partition("=")[2], *word.split()])):
        yield text
        with contextlib.suppress(ValueError, AttributeError):
            yield from (one for one in json.loads(text).values() if one and isinstance(one, str))


def _words_in(file: Path) -> list[str]:
    if not file.is_file() or file.stat().st_size > _LONGEST_NAMING:
        return []
    text = file.read_text(errors="replace")
    if file.suffix.lower() not in _NAMING and not re.match(r"#!.*sh\b", text):
        return []
    text = re.sub(r"(?m)(^|\s)#.*", "", os.path.expandvars(text))
    words = re.split(r"""[\s'";]+""", re.sub(r"[ \t]*=[ \t]*", ": ", text))
    return [os.path.expanduser(word) for word in words if word.strip(".")]  # noqa: PTH111


def _build(command: Command, words: list[str], dialect: type[Server]) -> Iterator[Path]:
    """Each program with its libraries. It is looked for in every environment that a word names."""
    texts = [*dict.fromkeys(text for word in words for text in _texts(word) if "\0" not in text)]
    named = [command.folder / text for text in texts if "/" in text]
    folders = [one.parent for one in named if one.name == "activate"]
    if "run" in texts:  # As with uv, poetry, pixi and conda.
        within = (".venv/bin", ".pixi/envs/default/bin", "bin")
        folders += [one / inner for one in (command.folder, *named) for inner in within]
        yield from command.folder.glob(f"{command.program.name}.lock")
    searched = [command.environment().get("PATH"), *map(str, folders)]
    found = [shutil.which(one) for one in named]
    found += [
        shutil.which(text, path=path) for text in texts if "/" not in text for path in searched
    ]
    for program in map(Path, dict.fromkeys(filter(None, [command.program, *found]))):
        beside = {program.absolute().parent, program.resolve().parent}
        libraries = {
            file for one in beside for name in dialect.BUILD_FILES for file in one.glob(name)
        }
        yield program.resolve()
        yield from sorted({file.resolve() for file in libraries if file.is_file()})
