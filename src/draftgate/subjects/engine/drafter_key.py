"""What one entry of `drafters` puts in a key: its settings, and the files and code it names."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from draftgate.drafters.arguments import leaves, replaced
from draftgate.errors import ConfigError
from draftgate.evidence.hashing import digest, remembered_hash
from draftgate.evidence.inputs import input_hashes
from draftgate.evidence.records import Input
from draftgate.evidence.source import Sources, distributions
from draftgate.settings.baseline import DECLARED, DrafterSettings
from draftgate.study.inputs import local_input, model_input


@dataclass(frozen=True, slots=True, kw_only=True)
class KeyedDrafter:
    settings: dict[str, Any]  # Without `model`, `path` and absolute paths: their content counts.
    inputs: dict[str, Input]  # By their place among the arguments.
    code: list[str]  # Dotted names.
    libraries: list[str]


def keyed_drafter(name: str, entry: DrafterSettings, results: Path) -> KeyedDrafter:
    settings, inputs = entry.model_dump(exclude={"declared_files", "not_files"}), {}
    if model := settings.pop("model", None):
        inputs["model"] = model_input(
            "checkpoint", str(model), settings.pop("revision", None), results
        )
    if isinstance(path := settings.get("path"), str) and path:
        inputs["path"] = _input(_located(settings.pop("path")), results)
    texts = {
        place: text
        for place, text in leaves({key: settings.get(key) for key in entry.arguments})
        if isinstance(text, str) and text and text not in entry.not_files
    }
    declared = [_declared(name, text, results) for text in entry.declared_files]
    named = {
        place: _located(text)
        for place, text in texts.items()
        if _located(text) in declared or _names_input(text, results)
    }
    inputs |= {place: _input(path, results) for place, path in named.items()}
    given = {source.location for source in inputs.values()}
    inputs |= {
        f"{DECLARED}{at}": _input(path, results)
        for at, path in enumerate(declared)
        if str(path) not in given
    }
    # Any other text reaches the drafter as it was typed, since it may be a file's name by chance.
    absolute = [place for place in named if Path(texts[place]).is_absolute()]
    own_module = Sources().own_module
    modules = (own_module(text.replace(":", ".")) for text in texts.values())
    return KeyedDrafter(
        settings=replaced(settings, dict.fromkeys(absolute)),
        inputs=inputs,
        code=[entry.target, *filter(None, modules)],
        libraries=sorted(distributions(texts[one] for one in texts if one.endswith("._target_"))),
    )


def _located(text: str) -> Path:
    with contextlib.suppress(RuntimeError):  # `~word` need not be a user's home.
        return Path(text).expanduser().absolute()
    return Path(text).absolute()


def _names_input(text: str, results: Path) -> bool:
    """A word such as `data` is a folder's name too often, so a folder takes a slash."""
    path = _located(text)
    try:
        is_folder = "/" in text and path.is_dir() and not _holds_the_run(path, results)
        return is_folder or path.is_file()
    except OSError:  # Such as a text that is too long for a name.
        return False


def _declared(name: str, text: str, results: Path) -> Path:
    if not (path := _located(text)).exists():
        raise ConfigError(f"drafters.{name}._files_: there is no file or folder {text}")
    if _holds_the_run(path, results):
        raise ConfigError(
            f"drafters.{name}._files_: {text} holds the working folder or the results, which "
            "change with every run; list the files or subfolders that the drafter reads"
        )
    return path


def _holds_the_run(folder: Path, results: Path) -> bool:
    return any(one.resolve().is_relative_to(folder.resolve()) for one in (Path.cwd(), results))


def _input(path: Path, results: Path) -> Input:
    if not path.is_dir():
        return local_input("file", path)
    if _holds_the_run(path, results):
        return local_input("folder", path)
    hashes = input_hashes("tree", path, remembered_hash)
    return Input(kind="tree", location=str(path), digest=digest(hashes))
