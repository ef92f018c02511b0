"""What a source's function makes of one record, and its ways to open a field."""

import base64
import contextlib
import re
from dataclasses import dataclass
from typing import Any

from draftgate.workloads.chats import NOT_UNDERSTOOD, NoRequestError
from draftgate.workloads.fields import Record
from draftgate.workloads.json_rows import opened, parse_cell
from draftgate.workloads.turns import Body
from draftgate.workloads.withheld import (
    SHORTENED,
    WithheldError,
    refuse_placeholders,
)

LONG_ID = 20  # Some servers count their replies only up to 999.


@dataclass(slots=True, kw_only=True)
class Recovered:
    body: Body
    url: str | None = None  # Without one, the body's shape gives its API.
    retold: str | None = None  # It must be translated: from this API, or "" from a tracer's words.
    id: Any = None
    time: Any = None
    conversation: Any = None
    answer: Any = None  # A reply in any API's shape.
    tokens: Any = None  # Of the answer.
    unfinished: bool = False  # A later record with its id may tell more.
    lacks_schema: bool = False  # It asked for JSON, and its tracer kept no more than that.
    withheld: WithheldError | None = None  # Why it cannot be sent, unless that record does.


def unpacked(value: Any) -> Any:
    """JSON that was logged as text, or in Base64. Any other value stays as it is."""
    if type(value) is str and value.startswith(("eyJ", "ewo", "W3s")):  # An object, or a list.
        with contextlib.suppress(ValueError):
            text = base64.b64decode(value, validate=True).decode()
            return found if (found := opened(text)) is not text else value
    return opened(value)


_ANSWERS = ("choices", "generations", "output", "message", "parts", "content", "text", "kwargs")


def answer_text(reply: Any) -> str:
    """Of a whole reply, in any API's shape."""
    if isinstance(reply, list):
        return "".join(map(answer_text, reply))
    if isinstance(reply, dict):
        found = (
            answer_text(reply.get(name))
            for name in (*_ANSWERS, "generated_text", "generation", "response")
        )
        return next(filter(None, found), "")
    return reply if isinstance(reply, str) else ""


def word_of(record: Record, name: str) -> str:
    return str(record.peek(name)).strip().lower()


def cell_of(value: Any) -> Any:
    """JSON that does not end was cut short by its logger."""
    if isinstance(value, str) and value.startswith(('"{', '"[')):  # It was made JSON twice.
        with contextlib.suppress(ValueError):
            value = parse_cell(value, "")
    if isinstance(value := opened(value), str):
        refuse_placeholders(value)
        if re.match(r"[\[{\s]+'|<not serializable", value):
            raise NoRequestError(NOT_UNDERSTOOD, "its input is as Python prints it, and no JSON.")
        if re.match(r'[\s"[]*\{\s*\\?"', value):
            raise WithheldError(SHORTENED, "Have the logger keep whole requests.")
        return None if value.strip() in ("null", "[]") else value
    return value


def object_of(value: Any) -> Body:
    return found if isinstance(found := cell_of(value), dict) else {}
