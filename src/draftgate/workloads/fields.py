"""Which field of a record holds what: the usual names, or those of `workload.fields`."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from draftgate.errors import ConfigError

_USUAL = {
    "prompt": ("messages", "conversations", "conversation", "turns", "prompt", "instruction"),
    "id": ("id", "question_id", "custom_id"),
    "category": ("category",),
    "document": ("document", "document_id"),
}
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.'\u2019\s]\d{3})+")


@lru_cache(maxsize=1024)
def field_key(name: str) -> str:
    """`Question ID`, `questionId` and `question_id` are one name."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or value == [] or value != value  # NaN is a missing number.


def number(value: Any) -> float:
    """NaN if it is none. A comma is a decimal one, unless it could separate thousands."""
    if isinstance(value, float) or (type(value) is int and abs(value) < 1e300):
        return float(value)
    try:
        return float(re.sub(r"^(\d+),(\d\d?|\d{4,})$", r"\1.\2", str(value).strip()))
    except ValueError:
        return float("nan")


class AmbiguousError(ValueError):
    """The file can be read in two ways. That is no fault of one record, so none is skipped."""


def count(value: Any) -> float:
    """A number that can only be whole, so that 1,200 or 1 200 has its thousands set apart."""
    if type(value) is str and _GROUPED.fullmatch(text := value.strip()):
        if re.fullmatch(r"\d\d+\.000", text):
            raise AmbiguousError(f"{text!r} may be thousands or not. Write it with digits alone.")
        return float(re.sub(r"\D", "", text))
    return number(value)


class _Answers(dict[Any, tuple[str, ...]]):
    def __init__(self, answer: Callable[[Any], tuple[str, ...]]) -> None:
        self._answer = answer

    def __missing__(self, asked: Any) -> tuple[str, ...]:
        return self.setdefault(asked, self._answer(asked))


class _Layout:
    """The field names of a record. A file's records mostly share them, and so these answers."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self._keys = [(field_key(name), name) for name in names]
        self.spellings, self.among = _Answers(self._spellings), _Answers(self._among).__getitem__

    def _spellings(self, asked: str) -> tuple[str, ...]:
        return tuple(name for key, name in self._keys if key == field_key(asked))

    def _among(self, asked: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(
            one for one in asked if self.spellings[one] or self.spellings[one.partition(".")[0]]
        )


_layout = lru_cache(maxsize=256)(_Layout)


class Record:
    """A row's values by name. Blank ones count as absent, and a dot leads into an object."""

    __slots__ = ("_read", "_spellings", "among", "values")

    def __init__(self, values: Mapping[str, Any]) -> None:
        layout = _layout(tuple(values))
        self.values = values  # As the file has them.
        self._read: list[str] = []
        self._spellings = layout.spellings
        # Of some names, those that it may have a value for. It spares asking for each.
        self.among: Callable[[tuple[str, ...]], tuple[str, ...]] = layout.among

    @property
    def names(self) -> list[str]:
        return list(self.values)

    def is_empty(self) -> bool:
        return all(map(is_blank, self.values.values()))

    def peek(self, name: str) -> Any:
        """The value, which does not yet count as read."""
        found = None
        for spelling in self._spellings[name]:
            value = self.values[spelling]
            if not (value.isspace() or not value if type(value) is str else is_blank(value)):
                if found is None:
                    found = value
                elif found != value:
                    cause = f"two fields are named {name!r}, apart from case or spacing."
                    raise AmbiguousError(cause)
        if found is not None or "." not in name:
            return found
        outer, _, inner = name.partition(".")
        if isinstance(parent := self.peek(outer), str) and parent.lstrip().startswith("{"):
            with contextlib.suppress(ValueError, RecursionError):  # A table holds it as text.
                parent = json.loads(parent)
        return Record(parent).peek(inner) if isinstance(parent, dict) else None

    def get(self, name: str) -> Any:
        if (value := self.peek(name)) is not None:
            self._read.append(name)
        return value

    def take(self, name: str) -> None:
        """Count it as read."""
        self._read.append(name)

    def first(self, names: tuple[str, ...]) -> Any:
        for name in self.among(names):
            if (value := self.peek(name)) is not None:
                self._read.append(name)
                return value
        return None

    def blank(self, name: str) -> str:
        """The white space under exactly this name, if that is all it holds."""
        return value if isinstance(value := self.values.get(name), str) and value.isspace() else ""

    def unread(self) -> list[str]:
        """The names of the values that nothing has asked for."""
        own = self._spellings
        read = {one for name in self._read for one in own[name] or own[name.partition(".")[0]]}
        return [name for name in self.values.keys() - read if not is_blank(self.values[name])]


@dataclass(frozen=True, slots=True, kw_only=True)
class Columns:
    """What a file is read for. It tells a header from the lines around it."""

    needed: tuple[str, ...]  # A header has at least one of these names.
    known: tuple[str, ...] = ()  # Other names that have a meaning.
    bare: str | None = None  # The name of a value that stands alone, on a line or in a list.
    headed: bool = False  # Text that is not JSON must have a header.
    prose: bool = False  # A line that stands alone is free text, and may look like a header.
    marks: tuple[tuple[str, ...], ...] = ()  # Each of these groups of names makes a record too.
    lacking: Callable[[list[str]], str]  # The cause, from the names that were found.

    def needs(self, name: str) -> bool:
        return field_key(name) in map(field_key, self.needed)

    def marked(self, names: Iterable[str]) -> bool:
        keys = set(map(field_key, names))
        return any(keys.issuperset(map(field_key, mark)) for mark in self.marks)


class Fields:
    def __init__(
        self, chosen: Mapping[str, str] | None, marks: tuple[tuple[str, ...], ...] = ()
    ) -> None:
        self.chosen = dict(chosen or {})
        for role, name in self.chosen.items():
            if role not in _USUAL:
                raise ConfigError(
                    f"workload.fields.{role} is unknown. The keys are {', '.join(_USUAL)}."
                )
            if not isinstance(name, str) or not name.strip():
                raise ConfigError(f"workload.fields.{role} must name a field, not {name!r}.")
        self.names = _USUAL | {role: (name,) for role, name in self.chosen.items()}
        self.columns = Columns(
            needed=self.names["prompt"],
            known=tuple(name for names in self.names.values() for name in names),
            bare=self.chosen.get("prompt", "prompt"),
            headed=bool(self.chosen),
            prose=True,
            marks=marks,
            lacking=self.no_prompt,
        )

    def no_prompt(self, found: Iterable[str]) -> str:
        names = list(found)
        if empty := [name for name in names if self.columns.needs(name)]:
            return f"no prompt text: {empty[0]!r} is empty."
        under = f" under {self.chosen['prompt']!r}" if "prompt" in self.chosen else ""
        return (
            f"no prompt text{under}. The fields are {listed(names)}. "
            "Pick one with +workload.fields.prompt=NAME."
        )


def listed(names: list[str]) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:20])
    return shown + (", ..." if len(names) > 20 else "")
