"""A study's file, in nested YAML, as the overrides that could have been typed in its place."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from draftgate.errors import ConfigError
from draftgate.settings.overrides import as_text, is_text_key, key_of, quoted

_OWN_NAMES = (
    "drafters.",
    "workload.fields.",
    "workload.template_arguments.",
    "server.arms.",
    "pilot.variants.",
)
_PATH_KEY = re.compile(r"(.*\.)?path|results_dir|server\.directory")
_MODEL_KEY = re.compile(r"target\.model|drafters\..*\.model")  # A folder, or a hub id.
_WORD = re.compile(r"[\w./@+-]+", re.ASCII)


def with_files(files: Sequence[str | Path], typed: Sequence[str]) -> list[str]:
    """A later file has the last word over an earlier one, and what was typed over them all."""
    words: list[str] = []
    for later in (*(_read(Path(file).expanduser()) for file in files), typed):
        replaced = {key_of(word) for word in later if word[:2] == "++" or word[:1] not in "+~"}
        words = [*(word for word in words if key_of(word) not in replaced), *later]
    return words


def _read(path: Path) -> list[str]:
    """Values go to Hydra as they were typed, so `1e-3` is a number and `id: 007` is text."""
    try:
        with path.open("rb") as file:
            root = yaml.compose(file, yaml.SafeLoader)
        if root is None or _is(root, "null"):
            return []
        if not isinstance(root, yaml.MappingNode):
            raise ConfigError("it must hold settings by name, as in `seed: 1`")
        folder = path.parent.resolve()
        words = list(_overrides(root, "", folder))
    except OSError as error:
        raise ConfigError(f"--configfile {path}: {error.strerror}") from error
    except yaml.MarkedYAMLError as error:  # Its own text would quote the line, secrets and all.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"{path}, line {line}, is not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{path} is not Unicode text; save it as UTF-8") from None
    except RecursionError:
        raise ConfigError(f"{path}: an alias refers to itself") from None
    except (ConfigError, ValueError) as error:
        raise ConfigError(f"{path}: {error}") from None
    keys = {key_of(word) for word in words} - {"server.directory"}
    starts = any(re.fullmatch(r"server\.(.*\.(command|flags)|draft_model)", key) for key in keys)
    if starts and "server.directory" not in map(key_of, words):
        words.append(f"server.directory={as_text(str(folder))}")
    return words


def _overrides(node: yaml.MappingNode, prefix: str, folder: Path) -> Iterator[str]:
    for name, value in _entries(node).items():
        key = prefix + name
        plus = "++" if key.startswith(_OWN_NAMES) else ""
        if key == "set" and isinstance(value, yaml.ScalarNode):
            yield from shlex.split(value.value)
        elif key == "defaults" and isinstance(value, yaml.SequenceNode):
            yield from _groups(value)
        elif isinstance(value, yaml.MappingNode):
            yield from _overrides(value, f"{key}.", folder)
        elif isinstance(value, yaml.ScalarNode) and is_text_key(key) and not _is(value, "null"):
            yield f"{plus}{key}={as_text(_located(key, value.value, folder))}"
        elif isinstance(value, yaml.SequenceNode) and name in ("command", "flags"):
            line = shlex.join(str(word.value) for word in value.value)
            yield f"{plus}{key}={as_text(line)}"
        elif not (_is(value, "null") and (key == "server" or f"{key}." in _OWN_NAMES[1:])):
            yield f"{plus}{key}={_value(value)}"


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
    return {name.value: value for name, value in merged.value}


def _groups(defaults: yaml.SequenceNode) -> Iterator[str]:
    """Hydra's defaults list, as in `- override /pilot: full`."""
    for entry in defaults.value:
        if isinstance(entry, yaml.MappingNode):
            for group, choice in _entries(entry).items():
                yield f"{group.removeprefix('override ').lstrip('/')}={_value(choice)}"
        elif entry.value != "_self_":
            raise ConfigError("each entry of defaults is a group and its choice, as `pilot: full`")


def _value(node: yaml.Node) -> str:
    if isinstance(node, yaml.SequenceNode):
        return f"[{','.join(map(_value, node.value))}]"
    if isinstance(node, yaml.MappingNode):
        return f"{{{','.join(f'{key}:{_value(one)}' for key, one in _entries(node).items())}}}"
    if _is(node, "null"):
        return "null"
    if _is(node, "bool"):
        return str(yaml.safe_load(node.value)).lower()
    plain = isinstance(node, yaml.ScalarNode) and not node.style
    is_name = re.fullmatch(r"(?!(null|true|false|inf|nan)$)[a-z]\w*", node.value, re.I | re.A)
    return node.value if is_name or (plain and _WORD.fullmatch(node.value)) else quoted(node.value)


def _is(node: yaml.Node, kind: str) -> bool:
    return node.tag == f"tag:yaml.org,2002:{kind}"


def _located(key: str, text: str, folder: Path) -> str:
    path = folder / Path(text).expanduser()
    is_folder = _MODEL_KEY.fullmatch(key) and (text.startswith(".") or path.exists())
    return str(path.resolve()) if text and (_PATH_KEY.fullmatch(key) or is_folder) else text
