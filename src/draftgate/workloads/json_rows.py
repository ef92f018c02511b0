"""Rows of JSON text: a value a line, values in sequence, an array, or an array in one object."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from draftgate.workloads import source
from draftgate.workloads.fields import Columns, Record, field_key, listed
from draftgate.workloads.source import Row, refusal


class _Spelled(float):
    """A number that prints as it was written, so that the id 1.10 stays 1.10."""

    __slots__ = ("_text",)
    _text: str

    def __new__(cls, text: str) -> Self:
        made = super().__new__(cls, text)
        made._text = text
        return made

    def __str__(self) -> str:
        return self._text


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(values := dict(pairs)) < len(pairs):
        for key, value in pairs:
            if values[key] != value:
                raise ValueError(f"the key {key!r} occurs twice with different values")
    return values


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object,
    parse_float=_Spelled,
    parse_constant=lambda _: None,  # pandas writes NaN for a missing value.
)
_SPACE = re.compile(r"\s*")
_HOLDS_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[][{"\d])')
_PYTHON_START = re.compile(r"[\[{\s]+'")
_NESTED = (dict, list)
_TOO_DEEP = f"the record is nested deeper than the limit of {source.MAX_NESTING} levels."
_LONGEST_WORD = 16  # The parser blames the start of `-Infinity` or of an escape that is cut short.
_LIST_NAMES = {"data", "items", "inputs", "questions", "queries", "requests", "texts", "arrivals"}


class _BrokenError(ValueError):
    def __init__(self, message: str, *, may_go_on: bool) -> None:
        super().__init__(message)
        self.may_go_on = may_go_on  # More text might mend it.


class _Cursor:
    """A place in a text that comes in pieces. What lies before it is forgotten."""

    def __init__(self, pieces: Iterator[str]) -> None:
        self._pieces, self._text, self._at, self.line = pieces, "", 0, 1

    def next_letter(self, step: int = 0) -> str:
        """So many letters further on, and past white space. Empty at the end."""
        text, start = self._text, self._at
        if not step and text.startswith("\n{", start):
            self._at, self.line = start + 1, self.line + 1
            return "{"
        end = _skip_space(text, start + step)
        self.line += text.count("\n", start, end)
        self._at = end
        if end == len(text) and self._extend(0):
            return self.next_letter()
        return text[end : end + 1]

    def value(self, most: int) -> tuple[Any, int]:
        """The value that starts here, and its length."""
        while True:
            text, start = self._text, self._at
            try:
                value, end = _parse_value(text, start, self.line)
            except _BrokenError as error:
                if error.may_go_on and len(text) - start > most:
                    raise ValueError(source.record_too_long()) from None
                if error.may_go_on and self._extend(min(3 * (len(text) - start), most)):
                    continue
                raise
            if end < len(text) - _LONGEST_WORD or not self._extend(0):  # A number may go on.
                self.line += text.count("\n", start, end)
                self._at = end
                return value, end - start

    def _extend(self, letters: int) -> bool:
        """By a piece, or by more until it has so many letters. False at the end."""
        more = list[str]()
        for piece in self._pieces:
            more.append(piece)
            if (letters := letters - len(piece)) <= 0:
                break
        if more:
            self._text, self._at = "".join([self._text[self._at :], *more]), 0
        return bool(more)


def json_rows(path: Path, text: Iterator[str], columns: Columns) -> Iterator[Row]:
    def row(where: str, value: Any, size: int) -> Row:
        if type(value) is dict:
            return Row(where, value, size)
        if columns.bare and (type(value) is str or (in_array and isinstance(value, int | float))):
            return Row(where, {columns.bare: value}, size)
        if value is None:
            return Row(where, {})
        example = f'{{"{columns.needed[0]}": ...}}'
        raise refusal(path, where, f"expected a JSON object such as {example}.")

    cursor = _Cursor(text)
    in_array = cursor.next_letter() == "["
    letter, may_wrap, where = cursor.next_letter(in_array), not in_array, "line 1"
    while letter:
        where = f"line {cursor.line}"
        if in_array and letter == "]":
            if cursor.next_letter(1):
                cause = "more text follows the end of the JSON array."
                raise refusal(path, f"line {cursor.line}", cause)
            return
        try:
            value, size = cursor.value(
                source.MAX_HELD_BYTES if may_wrap else source.MAX_RECORD_CHARS
            )
            letter = cursor.next_letter()
            held = _wrapped(value, columns) if may_wrap and not letter else None
        except ValueError as error:
            raise refusal(path, where, str(error)) from None
        if held is not None:
            in_array = True
            # What stands beside the list, such as a system prompt, holds for all of it.
            beside = {name: one for name, one in value.items() if name not in (held, "id")}
            for number, one in enumerate(value[held], 1):
                own = row(f"item {number}", one, size // len(value[held]))
                yield Row(own.place, beside | own.values, own.size)
            return
        if size > source.MAX_RECORD_CHARS:
            raise refusal(path, where, source.record_too_long())
        yield row(where, value, size)
        may_wrap = False
        if letter == ",":
            letter = cursor.next_letter(1)
    if in_array:
        raise refusal(path, where, "the JSON array is cut short: no ']'.")


def _wrapped(whole: Any, columns: Columns) -> str | None:
    """The name of the records in a file that is one object, as `{"prompts": [...]}`, if any."""
    if not isinstance(whole, dict) or whole.keys() & {"body", "request"}:
        return None
    if columns.marked(whole):
        return None
    own = [name for name in whole if columns.needs(name)]
    if own and (len(columns.needed) > 1 or "turns" in own):  # Only a chosen name can be the list's.
        return None
    lists = [name for name in own or whole if _lists_records(whole[name], name, columns)]
    if len(lists) > 1:
        raise ValueError(f"the file holds several lists: {listed(lists)}. Save one of them alone.")
    is_one = not own and Record(whole).first(columns.needed) is not None
    return lists[0] if lists and not is_one else None


def _lists_records(value: Any, name: str, columns: Columns) -> bool:
    if not isinstance(value, list) or not value:
        return False
    if isinstance(value[0], dict):
        return not value[0].keys() & {"role", "from"}
    # Bare values could as well be one record's tags.
    return any(map(columns.needs, (name, name[:-1]))) or field_key(name) in _LIST_NAMES


def parse_cell(value: Any, name: str) -> Any:
    """A table holds a list or an object as JSON text."""
    if not isinstance(value, str):
        return value
    if _PYTHON_START.match(cell := value.strip()):
        raise ValueError(
            f"{name!r} holds a value as Python prints it, not as JSON. "
            "Save the table as JSON Lines or Parquet."
        )
    parsed, end = _parse_value(cell, 0)
    if end < len(cell):
        raise ValueError(f"text follows the JSON in {name!r}.")
    return parsed


def opened(value: Any) -> Any:
    """The object or the list that a text holds as JSON. Any other value stays as it is."""
    if type(value) is str and _HOLDS_JSON.match(value):
        with contextlib.suppress(ValueError):
            return parse_cell(value, "")
    return value


def _parse_value(text: str, start: int, line: int = 1) -> tuple[Any, int]:
    """The JSON value at `start` and the offset after it, or a ValueError with the cause."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        line += text.count("\n", start, error.pos)
        cause = f"the JSON is broken or cut short ({error.msg.removesuffix(' at')} at line {line})."
        if error.pos == start and not error.msg.startswith("Unterminated"):
            cause = f"a JSON record cannot start with {text[start : start + 1]!r}."
        at_end = error.msg.startswith("Unterminated") or error.pos >= len(text) - _LONGEST_WORD
        raise _BrokenError(cause, may_go_on=at_end) from None
    if text.count("{", start, end) + text.count("[", start, end) <= source.MAX_NESTING:
        return value, end
    level = [value] if type(value) in _NESTED else []
    for _ in range(source.MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in _NESTED
        ]
        if not level:
            return value, end
    raise ValueError(_TOO_DEEP)


def _skip_space(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at
