"""The settings of a study's file, in nested YAML."""

import contextlib
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from draftgate.errors import ConfigError
from draftgate.settings.base import Section
from draftgate.settings.overrides import OWN_NAMES, Setting, is_text_key
from draftgate.settings.root import Config

_PATH_KEY = re.compile(r"(.*\.)?path|results_dir|server\.directory")
_MODEL_KEY = re.compile(r"target\.model|drafters\..*\.model")  # A folder, or a hub id.
_COMMAND_KEY = re.compile(r"server\.(.*\.(command|flags)|draft_model)")
# With nothing under it, one of these changes nothing.
_HEADINGS = {*OWN_NAMES} | {
    f"{name}."
    for name, field in Config.model_fields.items()
    if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
}


def with_files(files: Sequence[str | Path], typed: Sequence[str]) -> list[Setting]:
    """A later file has the last word over an earlier one, and what was typed over them all."""
    filed = [setting for file in files for setting in _read(Path(file).expanduser())]
    settings: list[Setting] = []
    for later in (*filed, *map(Setting.typed, typed)):
        settings = [*(earlier for earlier in settings if not later.replaces(earlier)), later]
    return settings


def _read(path: Path) -> list[Setting]:
    folder = path.parent.resolve()
    try:
        with path.open("rb") as file:
            tree = _data(yaml.compose(file, yaml.SafeLoader), "") or {}
        if not isinstance(tree, dict):
            raise ConfigError("it must hold settings by name, as in `seed: 1`")
        settings = list(_settings(tree, "", folder))
    except OSError as error:
        raise ConfigError(f"--configfile {path}: {error.strerror}") from error
    except yaml.MarkedYAMLError as error:  # Its own text would quote the line, secrets and all.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = "indent with spaces" if "'\\t'" in str(error.problem) else error.problem
        raise ConfigError(f"{path}, line {line}, is not valid YAML: {problem}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{path} is not Unicode text; save it as UTF-8") from None
    except RecursionError:
        raise ConfigError(f"{path}: an alias refers to itself") from None
    except (ConfigError, ValueError) as error:
        raise ConfigError(f"{path}: {error}") from None
    keys = {setting.key for setting in settings}
    if any(map(_COMMAND_KEY.fullmatch, keys)) and "server.directory" not in keys:
        settings.append(Setting.of("server.directory", str(folder)))
    return settings


def _data(node: yaml.Node | None, key: str) -> Any:
    """As YAML reads it, but `1e-3` is a number, and `id: 007` and `on:` are text."""
    if node is None or node.tag.endswith(":null"):
        return None
    if isinstance(node, yaml.MappingNode):
        entries = _entries(node).items()
        return {name: _data(entry, f"{key}.{name}" if key else name) for name, entry in entries}
    if isinstance(node, yaml.SequenceNode):
        return [_data(entry, key) for entry in node.value]
    if getattr(node, "style", None) or is_text_key(key) or re.match(r"0\d+$", node.value):
        return node.value
    if node.tag.endswith(":bool"):
        return yaml.safe_load(node.value)
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(node.value)
    return node.value


def _entries(node: yaml.MappingNode) -> dict[str, yaml.Node]:
    seen = set()
    for name, _ in node.value:
        line = name.start_mark.line + 1
        if not isinstance(name, yaml.ScalarNode) or not re.fullmatch(r"<<|[\w. /-]+", name.value):
            raise ConfigError(f"line {line} does not start with the name of a setting")
        if name.value in seen:
            raise ConfigError(f"{name.value} is given a second time in line {line}")
        seen.add(name.value)
    merged = yaml.MappingNode(node.tag, list(node.value))
    yaml.SafeLoader("").flatten_mapping(merged)
    return {name.value: entry for name, entry in merged.value}


def _settings(tree: dict[str, Any], prefix: str, folder: Path) -> Iterator[Setting]:
    for name, value in tree.items():
        key = prefix + name
        if key == "set" and isinstance(value, str):
            yield from map(Setting.typed, shlex.split(value))
        elif key == "defaults" and isinstance(value, list):
            yield from _groups(value)
        elif isinstance(value, dict):
            yield from _settings(value, f"{key}.", folder)
        elif isinstance(value, list) and key.endswith((".command", ".flags")):
            yield Setting.of(key, shlex.join(map(str, value)))
        elif value is not None or f"{key}." not in _HEADINGS:
            yield Setting.of(key, _located(key, value, folder))


def _groups(defaults: list[Any]) -> Iterator[Setting]:
    """Hydra's defaults list, as in `- override /pilot: full`."""
    for entry in defaults:
        if isinstance(entry, dict):
            for group, choice in entry.items():
                yield Setting.of(group.removeprefix("override ").lstrip("/"), choice)
        elif entry != "_self_":
            raise ConfigError("each entry of defaults is a group and its choice, as `pilot: full`")


def _located(key: str, value: Any, folder: Path) -> Any:
    is_model = _MODEL_KEY.fullmatch(key)
    if not (value and isinstance(value, str) and (is_model or _PATH_KEY.fullmatch(key))):
        return value
    path = folder / Path(value).expanduser()
    is_hub_id = is_model and not (value.startswith(".") or path.exists())
    return value if is_hub_id else str(path.resolve())
