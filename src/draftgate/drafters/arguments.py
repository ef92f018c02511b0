"""A drafter's arguments, which may nest. A value's place is its keys and indices: `tables.0`."""

from collections.abc import Iterator, Mapping
from typing import Any


def leaves(value: Any, place: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping | list):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves(inner, _within(place, key))
    else:
        yield place, value


def replaced(value: Any, new: Mapping[str, Any], place: str = "") -> Any:
    """A copy with the `new` values at their places."""
    if isinstance(value, Mapping):
        return {key: replaced(inner, new, _within(place, key)) for key, inner in value.items()}
    if isinstance(value, list):
        return [replaced(inner, new, _within(place, at)) for at, inner in enumerate(value)]
    return new.get(place, value)


def _within(place: str, key: object) -> str:
    return f"{place}.{key}" if place else str(key)
