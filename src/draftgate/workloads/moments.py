"""When requests arrived: numbers in any usual unit, or dates."""

import contextlib
import math
import re
from array import array
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from dateutil.parser import parse

from draftgate.errors import InputError
from draftgate.workloads.fields import Columns, Record, number
from draftgate.workloads.rows import read_rows
from draftgate.workloads.source import refusal

Unit = Literal["auto", "s", "ms"]
NAMES = ("timestamp", "timestamp_ms", "arrival_time", "arrival_ms", "created_at", "created")
_MOONCAKE = ("input_length", "output_length")
_COMMENT = re.compile(r"\s*#(?![A-Z/0]+[!?]$|N/A$)")  # But not a spreadsheet's error.
_COLUMNS = Columns(
    needed=(*NAMES, "time", "time_ms", "time (ms)", "timestamp (ms)"),
    bare="timestamp",
    lacking=lambda found: "several columns need a header with `timestamp`.",
)
# Seconds since 1970 stay below this for three thousand years.
_SECONDS_BELOW = 1e11
_EPOCH, _EPOCH_UTC = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)
_OFFSETS_BELOW = 1e9  # And they have been above this since 2001.
_DAYS_ABOVE, _DAYS_BELOW = 40_000, 80_000  # A spreadsheet's numbers for 2009 and 2119.
_DAYS_OF_A_LOG = 100


class Clock:
    """Gathers times, which must be all numbers or all dates. A bad one raises ValueError."""

    def __init__(self) -> None:
        self._times, self._dated, self._shift = array("d"), False, 0.0

    def add(self, value: Any) -> None:
        is_date = self._dated and type(value) is str and ":" in value
        if is_date := is_date or not math.isfinite(found := number(value)):
            found, month_first = _readings(str(value).strip())
            if not self._times:
                self._dated, self._shift = True, found - month_first
            elif self._dated and abs(found - month_first - self._shift) > 1:
                raise ValueError(
                    f"in {value!r} the day and the month cannot be told apart. Write 2026-01-31."
                )
        if is_date != self._dated:
            raise ValueError("the file mixes numbers with dates; use one or the other.")
        self._times.append(found)

    def refuse_day_numbers(self, path: Path) -> None:
        """As seconds, they would squeeze each day's requests into one second."""
        first, last = min(self._times, default=0), max(self._times, default=0)
        in_range = _DAYS_ABOVE < first < last < min(_DAYS_BELOW, first + _DAYS_OF_A_LOG)
        if in_range and not self._dated and not all(one.is_integer() for one in self._times):
            raise InputError(
                f"{path}: times such as {first} may be seconds, or a spreadsheet's days. Save "
                "them as dates, or as seconds from the first."
            )

    def seconds(self, unit: Unit) -> "array[float]":
        scale = 1e3 if unit == "ms" and not self._dated else 1.0
        while unit == "auto" and max(self._times, default=0) / scale >= _SECONDS_BELOW:
            scale *= 1e3  # Milliseconds since 1970, or smaller parts still.
        return self._times if scale == 1 else array("d", (one / scale for one in self._times))


def in_ms(record: Record, name: str) -> bool:
    """By its name, or as in a Mooncake trace: a JSON integer from 0, beside both lengths."""
    if name.endswith(("_ms", "(ms)")):
        return True
    is_offset = type(value := record.peek(name)) is int and value < _OFFSETS_BELOW
    return is_offset and record.among(_MOONCAKE) == _MOONCAKE


def without_day_count(moment: Any) -> Any:
    """A spreadsheet may have made a gateway's date into days since 1899. It gives seconds."""
    if type(moment) is str and ":" in moment:
        return moment
    days = number(moment)
    return (days - 25_569) * 86_400 if _DAYS_ABOVE < days < _DAYS_BELOW else moment


def read_timestamps(path: str | Path, unit: Unit = "auto") -> list[float]:
    """Seconds, from one time a line or from a `timestamp` field."""
    path, clock = Path(path).expanduser(), Clock()
    all_in_ms = True
    for row in read_rows(path, _COLUMNS).rows:
        record = Record(row.values)
        name = next((one for one in _COLUMNS.needed if record.peek(one) is not None), None)
        # Another column may start so too, as with the name of a channel.
        remark = record.peek(name) if name else next(iter(row.values.values()), "")
        if record.is_empty() or _COMMENT.match(str(remark)):
            continue
        if name is None:
            raise refusal(path, row.place, "the record has no `timestamp`.")
        all_in_ms &= in_ms(record, name)
        if record.names == [_COLUMNS.bare] and re.fullmatch(r"\d+,\d+", str(record.get(name))):
            cause = "write a decimal point here. Several columns need a header with `timestamp`."
            raise refusal(path, row.place, cause)
        try:
            clock.add(record.get(name))
        except ValueError as error:
            raise refusal(path, row.place, str(error)) from None
    if unit == "auto" and not all_in_ms:
        clock.refuse_day_numbers(path)
    if not (seconds := clock.seconds("ms" if unit == "auto" and all_in_ms else unit)):
        raise InputError(f"{path} holds no timestamps")
    return seconds.tolist()


def _readings(text: str) -> tuple[float, float]:
    """With the day before the month, and after it. A date without a zone is in UTC."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return _seconds(_date(text, day_first=True)), _seconds(_date(text, day_first=False))
    return (found := _seconds(moment)), found


def _seconds(moment: datetime) -> float:
    return (moment - (_EPOCH_UTC if moment.tzinfo else _EPOCH)).total_seconds()


@lru_cache(maxsize=64)
def _date(text: str, *, day_first: bool) -> datetime:
    if re.fullmatch(r"\d\d?:[\d:.,]+( ?[ap]m)?", text, re.IGNORECASE):
        raise ValueError(f"{text!r} has no date, so its order is unknown around midnight.")
    with contextlib.suppress(ValueError, OverflowError):
        if ":" in text:
            return parse(text, dayfirst=day_first and not text[:4].isdigit())
    wide = " Several columns need a header with `timestamp`." * any(map(text.count, ",;\t"))
    raise ValueError(f"{text[:60]!r} is neither a number nor a time.{wide}")
