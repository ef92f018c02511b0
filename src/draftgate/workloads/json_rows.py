"""Rows of JSON text: one value a line, indented values in sequence, or an array of them."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from draftgate.workloads import source
from draftgate.workloads.source import Row, refusal


class Number(str):
    """A JSON number as it was spelled, so that the id 1.10 stays 1.10."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if values.setdefault(key, value) != value:
            raise ValueError(f"the key {key!r} occurs twice with different values")
    return values


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object,
    parse_int=Number,
    parse_float=Number,
    parse_constant=lambda _: None,  # pandas writes NaN for a missing value.
)
_SPACE = re.compile(r"\s*")


def json_rows(path: Path, text: str) -> Iterator[Row]:
    line, counted = 1, 0

    def place(offset: int) -> str:
        nonlocal line, counted
        line += text.count("\n", counted, offset)
        counted = offset
        return f"line {line}"

    at = _skip_space(text, 0)
    in_array = text.startswith("[", at)
    if in_array:
        at = _skip_space(text, at + 1)
    while at < len(text):
        if in_array and text[at] == "]":
            if (at := _skip_space(text, at + 1)) < len(text):
                raise refusal(path, place(at), "more text follows the end of the JSON array.")
            return
        where = place(at)
        try:
            value, at = parse_value(text, at)
        except ValueError as error:
            raise refusal(path, where, str(error)) from None
        if type(value) is str:
            value = {"prompt": value}
        if not isinstance(value, dict):
            raise refusal(path, where, 'expected a JSON object such as {"prompt": "..."}.')
        yield Row(where, value)
        at = _skip_space(text, at)
        if text.startswith(",", at):
            at = _skip_space(text, at + 1)
    if in_array:
        raise refusal(path, place(len(text.rstrip())), "the JSON array is cut short: no ']'.")


def parse_value(text: str, start: int) -> tuple[Any, int]:
    """The JSON value at `start` and the offset after it, or a ValueError with the cause."""
    too_deep = f"the record is nested deeper than the limit of {source.MAX_NESTING} levels."
    try:
        value, end = _DECODER.raw_decode(text, start)
    except RecursionError:
        raise ValueError(too_deep) from None
    except json.JSONDecodeError as error:
        if error.pos == start:
            raise ValueError(f"a JSON record cannot start with {text[start]!r}.") from None
        raise ValueError(
            f"the JSON is broken or cut short ({error.msg.removesuffix(' at')} "
            f"at line {error.lineno}, column {error.colno})."
        ) from None
    if end - start > source.MAX_RECORD_CHARS:
        raise ValueError(source.record_too_long())
    level = [value]
    for _ in range(source.MAX_NESTING):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return value, end
    raise ValueError(too_deep)


def _skip_space(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at
