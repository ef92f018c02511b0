"""Which field of a record holds what: the usual names, or those of `workload.fields`."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from draftgate.errors import ConfigError

_USUAL = {
    "prompt": ("messages", "conversations", "conversation", "turns", "prompt", "instruction"),
    "id": ("id", "question_id", "custom_id"),
    "category": ("category",),
    "document": ("document", "document_id"),
}


@lru_cache(maxsize=1024)
def field_key(name: str) -> str:
    """`Question ID`, `questionId` and `question_id` are one name."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or value == [] or value != value  # NaN is a missing number.


class Record:
    """A row's values by name. Blank ones count as absent, and a dot leads into an object."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.names = list(values)
        self._values: dict[str, list[Any]] = {}
        for name, value in values.items():
            if not is_blank(value):
                self._values.setdefault(field_key(name), []).append(value)

    def is_empty(self) -> bool:
        return not self._values

    def get(self, name: str) -> Any:
        if found := self._values.get(field_key(name)):
            if any(value != found[0] for value in found[1:]):
                raise ValueError(f"two fields are named {name!r}, apart from case or spacing.")
            return found[0]
        outer, dot, inner = name.partition(".")
        parent = self.get(outer) if dot else None
        return Record(parent).get(inner) if isinstance(parent, dict) else None


class Fields:
    def __init__(self, chosen: Mapping[str, str] | None) -> None:
        self.chosen = dict(chosen or {})
        for role, name in self.chosen.items():
            if role not in _USUAL:
                raise ConfigError(
                    f"workload.fields.{role} is unknown. The keys are {', '.join(_USUAL)}."
                )
            if not isinstance(name, str) or not name.strip():
                raise ConfigError(f"workload.fields.{role} must name a field, not {name!r}.")
        self.names = _USUAL | {role: (name,) for role, name in self.chosen.items()}
        self.prompt_keys = {field_key(name) for name in self.names["prompt"]}
        self.known_keys = {field_key(name) for names in self.names.values() for name in names}

    def no_prompt(self, found: Iterable[str]) -> str:
        names = list(found)
        if empty := [name for name in names if field_key(name) in self.prompt_keys]:
            return f"no prompt text: {empty[0]!r} is empty."
        under = f" under {self.chosen['prompt']!r}" if "prompt" in self.chosen else ""
        return (
            f"no prompt text{under}. The fields are {listed(names)}. "
            "Pick one with +workload.fields.prompt=NAME."
        )


def listed(names: list[str]) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:20])
    return shown + (", ..." if len(names) > 20 else "")
