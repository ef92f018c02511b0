"""A request's own settings. A value that no server would take is left unread, and so counted."""

import math
from collections.abc import Callable
from typing import Any

from draftgate.workloads.chats import LETTERS_A_TOKEN, Chat, text_of
from draftgate.workloads.fields import Record, count, number
from draftgate.workloads.gateways.recovered import answer_text
from draftgate.workloads.json_rows import parse_cell
from draftgate.workloads.records import OwnSettings

_BUDGETS = (
    "max_completion_tokens",
    "max_tokens",
    "max_new_tokens",
    "max_output_tokens",
    "n_predict",
)
_STOPS = ("stop", "stop_sequences")
_COUNTS = ("completion_tokens", "output_tokens", "output_length")
_ANSWERS = ("output", "response", "completion", "answer")
_USAGES = ("usage", "response.usage", "response.body.usage")
_OF_AN_ANSWER = (*_COUNTS, *_USAGES, *_ANSWERS)
_HOTTEST = 2.0


def own_settings(request: Record) -> OwnSettings:
    budget = _number(request, _BUDGETS, lambda value: value >= 1 and value.is_integer())
    top_k = _number(request, ("top_k",), lambda value: value >= -1 and value.is_integer())
    return OwnSettings(
        max_tokens=None if budget is None else int(min(budget, 2**31)),
        temperature=_number(request, ("temperature",), lambda value: 0 <= value <= _HOTTEST),
        top_k=None if top_k is None else int(min(max(top_k, 0), 2**31)),
        top_p=_number(request, ("top_p",), lambda value: 0 < value <= 1),
        stop=_stop(request),
    )


def reply_in(record: Record) -> str:
    """The text of a reply that was logged beside its request."""
    return next(
        filter(None, (answer_text(record.peek(name)) for name in record.among(_ANSWERS))), ""
    )


def answer_tokens(record: Record, chat: Chat) -> int | None:
    """As the log counts them, or else by the letters of the answer that it holds."""
    if not (chat.answer or record.among(_OF_AN_ANSWER)):
        return None
    counted = _number(record, _COUNTS, lambda value: value >= 0)
    for name in record.among(_USAGES):
        if counted is None and isinstance(usage := record.peek(name), dict):
            counted = _number(Record(usage), _COUNTS, lambda value: value >= 0)
    if counted is not None:
        return int(counted)
    answers = (one for one in map(record.peek, record.among(_ANSWERS)) if isinstance(one, str))
    return len(answer) // LETTERS_A_TOKEN if (answer := chat.answer or next(answers, "")) else None


def _number(record: Record, names: tuple[str, ...], fits: Callable[[float], bool]) -> float | None:
    for name in record.among(names):
        if (given := record.peek(name)) is not None:
            value = count(given) if names in (_BUDGETS, _COUNTS) else number(given)
            if math.isfinite(value) and fits(value):
                record.take(name)
                return value
    return None


def _stop(request: Record) -> tuple[str, ...] | None:
    for name in request.among(_STOPS):
        given: Any = request.peek(name) or request.blank(name)  # A line feed is a stop string.
        if isinstance(given, str) and given.startswith('["'):
            given = parse_cell(given, name)
        strings = [given] if isinstance(given, str) else given
        if isinstance(strings, list) and all(isinstance(one, str) for one in strings) and given:
            request.take(name)
            return tuple(text_of(one, name) for one in strings if one) or None
    return None
