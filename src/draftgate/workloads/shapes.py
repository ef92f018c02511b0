"""What a record means: its conversation, tools and labels. A bad one raises ValueError."""

import contextlib
import itertools
import re
from typing import Any

from draftgate.workloads.chats import (
    EMPTY,
    NOT_UNDERSTOOD,
    Chat,
    NoRequestError,
    chat_of,
    parts_of,
    plain_chat,
    text_of,
    turns_of,
)
from draftgate.workloads.fields import AmbiguousError, Fields, Record
from draftgate.workloads.gateways.recovered import unpacked
from draftgate.workloads.json_rows import opened, parse_cell
from draftgate.workloads.records import Messages
from draftgate.workloads.routes import PLACES

_LISTS = ("messages", "conversations", "conversation", "turns")
USUAL = Fields(None)
_WRAPPERS = ("body", "request", "request_body")  # As in an OpenAI batch, and in a gateway's log.
_SYSTEM = ("system", "system_prompt")
_OF_A_CHAT = (*USUAL.names["prompt"], *_SYSTEM)
_BASE64_OF_JSON = re.compile(r"eyJ[A-Za-z0-9+/]{20,}[=.]*")
_ENDPOINT = re.compile(r"/(completions?|generate)/?($|\?)")
_CHAT_START = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']\s*:""")
_USER_TURN = re.compile(r"""["'](role|from)["']\s*:\s*["'](user|human)["']""", re.IGNORECASE)


def as_sent(values: dict[str, Any]) -> Record:
    """OpenAI's client sends what `extra_body` holds beside the other fields."""
    if "extra_body" in values and isinstance(extra := values["extra_body"], dict):
        return Record({name: one for name, one in (values | extra).items() if name != "extra_body"})
    return Record(values)


def label(record: Record, fields: Fields, role: str) -> str | None:
    """The record's id, category or document, as text."""
    for name in record.among(fields.names[role]):
        if (value := record.get(name)) is not None:
            if type(value) is str and value.isascii():
                return value.strip()
            if isinstance(value, bool):
                return str(value).lower()
            if isinstance(value, dict | list):
                raise AmbiguousError(
                    f"{name!r} must be text or a number. "
                    f"Pick another field with +workload.fields.{role}=NAME."
                )
            return text_of(value if isinstance(value, bytes) else str(value), name).strip()
    return None


def request_of(record: Record, fields: Fields) -> tuple[Record, Fields]:
    """The object that holds the prompt, and so the settings too, and the names to read it by."""
    if chosen := fields.chosen.get("prompt"):
        if isinstance(whole := unpacked(record.peek(chosen)), dict) and "messages" in whole:
            record.take(chosen)
            return as_sent(whole), USUAL
        inner = opened(record.get(outer)) if (outer := chosen.rpartition(".")[0]) else None
        return as_sent(inner) if isinstance(inner, dict) else record, fields
    for name in record.among(_WRAPPERS):
        if isinstance(inner := unpacked(record.peek(name)), str) and inner.lstrip().startswith(
            '{"'
        ):
            inner = parse_cell(inner, name)
        if isinstance(inner, dict) and (
            "messages" in inner
            or any(map(fields.columns.needs, inner))
            or (
                inner.keys() & {"input", "inputs"}
                and not any(map(record.peek, record.among(fields.columns.needed)))
            )
        ):
            record.get(name)
            return as_sent(inner), fields
    return record, fields


def conversation(record: Record, request: Record, fields: Fields) -> Chat:
    chosen = "prompt" in fields.chosen
    is_usual = not chosen and request.among(_OF_A_CHAT) == ("messages",)
    if is_usual and (chat := plain_chat(request.values.get("messages"))):
        request.take("messages")
        return chat
    holder = record if chosen else request
    readings = {
        name: _chat(value, name, chosen)
        for name in holder.among(fields.names["prompt"])
        if (value := holder.get(name)) is not None
    }
    if not readings:
        raise NoRequestError(EMPTY, fields.no_prompt(request.names))
    (name, chat), *others = readings.items()
    request.take(name.rpartition(".")[2])
    for other, reading in others:
        if reading.messages[-1] not in chat.messages:  # Some sets repeat a turn as `prompt`.
            raise AmbiguousError(
                f"both {name!r} and {other!r} hold a prompt. "
                "Pick one with +workload.fields.prompt=NAME."
            )
    if name == "instruction" and not chosen:
        for extra in ("input", "context"):
            if (value := request.get(extra)) is not None:
                chat.messages[-1]["content"] += "\n\n" + text_of(value, extra)
    if chat.is_text and name not in _LISTS:
        chat.prepend(_history(request))
    if chat.messages[0]["role"] != "system" and (system := request.first(_SYSTEM)) is not None:
        chat.prepend([{"role": "system", "content": "\n".join(parts_of(system))}])
    return chat


def is_completion(record: Record, request: Record, chat: Chat) -> bool:
    """It went to an endpoint that applies no template."""
    if len(chat.messages) > 1 or not isinstance(request.peek("prompt"), str | list):
        return False
    for holder, name in itertools.product((record, request), PLACES):
        if isinstance(place := holder.peek(name), str) and _ENDPOINT.search(place):
            holder.take(name)
            return "chat/" not in place
    return request is not record and record.peek("body") is not None


def tools_of(request: Record) -> list[Any] | None:
    name = "tools" if request.peek("tools") is not None else "functions"
    tools = request.peek(name)
    if isinstance(tools, str) and tools.lstrip().startswith("["):
        with contextlib.suppress(ValueError):  # A column of that name may be about hammers.
            tools = parse_cell(tools, name)
    if not (isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)):
        return None
    request.take(name)
    if name == "functions":
        return [{"type": "function", "function": one} for one in tools] or None
    return tools or None


def template_arguments_of(request: Record) -> dict[str, Any] | None:
    given = request.get(name := "chat_template_kwargs")
    if given is not None and not isinstance(given := parse_cell(given, name), dict):
        raise ValueError(f"{name!r} must be a JSON object.")
    return given or None


def _history(request: Record) -> Messages:
    """Alpaca's pairs of a question and its answer, or messages. Anything else stays unread."""
    earlier = request.peek("history")
    if isinstance(earlier, str) and re.match(r"\s*\[\s*[][{]", earlier):
        with contextlib.suppress(ValueError):
            earlier = parse_cell(earlier, "history")
    if not isinstance(earlier, list):
        return []
    if all(isinstance(one, dict) and Record(one).among(("role", "from")) for one in earlier):
        request.take("history")
        return chat_of([*earlier, {"role": "user", "content": "."}], "history").messages[:-1]
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in earlier):
        return []
    request.take("history")
    return [
        {"role": role, "content": text_of(text, "history")}
        for pair in earlier
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]


def _holds_list(text: str, name: str) -> bool:
    """Under another name, a prompt may well start with JSON: only a whole conversation counts."""
    if name in _LISTS:
        return text.lstrip().startswith("[")
    return bool(_CHAT_START.match(text) and text.rstrip().endswith("]") and _USER_TURN.search(text))


def _chat(value: Any, name: str, chosen: bool) -> Chat:
    if value in ("{}", {}):  # As a gateway leaves a column that it does not fill.
        raise NoRequestError(EMPTY, f"no prompt text: {name!r} is empty.")
    if chosen and isinstance(value, str) and _BASE64_OF_JSON.fullmatch(value):
        raise NoRequestError(
            NOT_UNDERSTOOD, f"{name!r} holds Base64, but of no whole chat request."
        )
    if isinstance(value, str) and _holds_list(value, name):
        value = parse_cell(value, name)
    if not isinstance(value, list):
        return turns_of([value], name)
    if all(isinstance(item, dict) for item in value):
        return chat_of(value, name)
    if any(isinstance(item, int | float | list) for item in value):
        cause = f"{name!r} holds numbers or lists, perhaps token ids. Give the prompt as text."
        raise NoRequestError("token ids in place of text", cause)
    if len(value) > 1 and name != "turns" and not chosen:
        raise NoRequestError(
            "several prompts in one record",
            f"{name!r} holds {len(value)} texts. Give each a record of its own or, if they "
            f"are turns, name them with +workload.fields.prompt={name}.",
        )
    return turns_of(value, name)
