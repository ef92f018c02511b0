"""Numbers as the report prints them, and users' text made safe to print."""

import unicodedata
from collections.abc import Iterator
from typing import Any

from draftgate.report.blocks import DASH, Number

TIMES = "\N{MULTIPLICATION SIGN}"
_DIRECTION_MARKS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def one_line(text: str) -> str:
    """Without what could break a line, an XML file, or the direction of the text around it."""
    if text.isprintable():
        return text
    return "".join(
        " "
        if unicodedata.category(letter) in ("Cc", "Cs", "Cn", "Zl", "Zp")
        or unicodedata.bidirectional(letter) in _DIRECTION_MARKS
        else letter
        for letter in text
    )


def clipped(text: str, length: int) -> str:
    """Cut in the middle: long names tend to differ at one of their ends."""
    if len(text) <= length:
        return text
    tail = (length - 1) // 3
    return f"{text[: length - 1 - tail]}…{text[-tail:]}"


def number(value: float | None, form: str = ",.2f", unit: str = "") -> Number:
    return Number(DASH if value is None else f"{value:{form}}{unit}")


def count(value: float | None) -> Number:
    return number(value, ",.0f")


def share(value: float | None) -> Number:
    return number(value, ".1%")


def times(value: float | None) -> Number:
    return number(value, unit=TIMES)


def measured(value: float | None, unit: str = "") -> Number:
    """At least three significant digits, and no exponent."""
    size = abs(value or 100)
    return number(value, f",.{sum(size < bound for bound in (100, 10, 1, 0.1))}f", unit)


def memory(size_bytes: int) -> Number:
    return number(size_bytes / 1e9, unit=" GB")


def interval(
    low: float | None, high: float | None, bar: float | None = None, between: str = DASH
) -> Number:
    """An end that would read as the `bar` that it is judged by gets more digits."""
    if low is None or high is None:
        return Number("no interval")
    return Number(f"{_apart(low, bar)}{between}{_apart(high, bar)}")


def _apart(end: float, bar: float | None) -> str:
    digits = next((n for n in range(2, 6) if bar is None or round(end, n) != round(bar, n)), 2)
    return f"{end:.{digits}f}"


def speedup(
    value: float | None, low: float | None, high: float | None, bar: float | None = None
) -> Number:
    return times(value) if low is None else Number(f"{times(value)} ({interval(low, high, bar)})")


def p50_p95(median_ms: float | None, tail_ms: float | None) -> Number:
    return Number(f"{measured(median_ms)} / {measured(tail_ms)}")


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."


def several(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def flattened(node: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each leaf of nested dicts, with the keys that lead to it."""
    if isinstance(node, dict):
        for key, value in node.items():
            yield from flattened(value, (*path, key))
    else:
        yield path, node
