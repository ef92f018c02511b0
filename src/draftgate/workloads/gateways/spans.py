"""OpenTelemetry's spans, as its exporters write them."""

from collections.abc import Iterator
from typing import Any

from draftgate.workloads.fields import Record, number
from draftgate.workloads.json_rows import opened
from draftgate.workloads.requests import objects_in
from draftgate.workloads.source import Row

_USUAL_LIMIT = 128
BATCHES = ("resourceSpans", "scopeSpans", "spans")


def unbatched(row: Row) -> Iterator[Row]:
    """The collector writes many spans in one record."""
    name = next((name for name in BATCHES if objects_in(row.values.get(name))), None)
    if name is None:
        yield row
        return
    inner = objects_in(row.values[name])
    for values in inner:
        own = {"attributes": []} | values if name == "spans" else values
        yield from unbatched(Row(row.place, own, row.size // len(inner)))


def attributes(span: Record) -> dict[str, Any]:
    """By their dotted names."""
    given = opened(span.first(("attributes", "span_attributes")))
    if isinstance(given, list):
        given = _plain({"kvlistValue": {"values": given}})
    return _dotted(given if isinstance(given, dict) else dict(span.values))


def numbered(flat: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    """A list of objects from names such as `PREFIX.0.role`, as older conventions have them."""
    items = dict[int, dict[str, Any]]()
    for name, value in flat.items():
        at, _, inner = name.removeprefix(f"{prefix}.").partition(".")
        if name.startswith(prefix) and at.isdigit():
            items.setdefault(int(at), {})[inner] = value
    for item in items.values():
        if calls := numbered(item, "tool_calls"):
            item["tool_calls"] = calls
        if str(item.get("content")).startswith('[{"type"'):
            item["content"] = opened(item["content"])
    return [items[at] for at in sorted(items)]


def lost_attributes(span: Record, flat: dict[str, Any], turns: list[dict[str, Any]]) -> bool:
    """An SDK keeps only so many, and older conventions spend two or more on each message."""
    ends = {"gen_ai.prompt.0.role", f"gen_ai.prompt.{len(turns) - 1}.role"}
    dropped = number(span.peek("dropped_attributes_count")) > 0
    return dropped or len(flat) == _USUAL_LIMIT or not ends <= flat.keys()


def _plain(typed: Any) -> Any:
    """The protocol wraps each value in the name of its type."""
    kind, value = next(iter(typed.items()), ("", None)) if isinstance(typed, dict) else ("", typed)
    if isinstance(value, dict):
        listed = objects_in(value.get("values"))
        if kind.startswith("kvlist"):
            return {one.get("key"): _plain(one.get("value")) for one in listed}
        return [*map(_plain, listed)]
    return value


def _dotted(nested: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = dict[str, Any]()
    for name, value in nested.items():
        if isinstance(value, dict):
            flat |= _dotted(value, f"{prefix}{name}.")
        elif value not in (None, ""):
            flat[f"{prefix}{name}"] = value
    return flat
