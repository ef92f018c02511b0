"""Take local paths out of what may be published. A path keeps its last name only."""

import re
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

_PATH_KEYS = ("path", "results_dir")
_STARTS = ("/", "~/", "./", "../")
_ROUTE = "/v1/"  # That of an API is no path.
_IN_TEXT = re.compile(rf"(?<![\w/…)])(?!//|{_ROUTE})~?(?:/[^\s/'\",;:(){{}}\[\]]+){{2,}}")


def redact_path(path: str) -> str:
    return f"…/{PurePath(path).name}"


def redact_text(text: str, known: Iterable[str] = ()) -> str:
    """Paths with a space in them are found whole only if they are `known`."""
    for path in sorted(known, key=len, reverse=True):
        if path.startswith("/") and path != "/":
            text = text.replace(path, redact_path(path))
    return _IN_TEXT.sub(lambda match: redact_path(match[0]), text)


def redact(value: Any, key: str = "") -> Any:
    """Of a config, or any other JSON value."""
    if isinstance(value, dict):
        return {name: redact(inner, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [redact(inner, key) for inner in value]
    if not isinstance(value, str):
        return value
    if key in ("command", "flags"):
        return redact_text(value)
    is_path = key in _PATH_KEYS and "/" in value
    is_path |= value.startswith(_STARTS) and not value.startswith(_ROUTE)
    is_path |= key == "model" and value.count("/") > 1  # A hub id has one at most.
    return redact_path(value) if is_path else redact_text(value)


def redact_override(override: str) -> str:
    key, _, value = override.partition("=")
    bare = value.strip("'\"")
    shown = redact(bare, key.rpartition(".")[2])
    return override if shown == bare or value in ("", "null") else f"{key}={shown}"
