"""What a record means: its conversation and its labels. A bad one raises ValueError."""

import re
from typing import Any

from draftgate.workloads import source
from draftgate.workloads.fields import Fields, Record, is_blank, listed
from draftgate.workloads.json_rows import Number, parse_value
from draftgate.workloads.records import Messages

_LISTS = ("messages", "conversations", "conversation", "turns")
_CHAT_START = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']\s*:""")
_USER_TURN = re.compile(r"""["'](role|from)["']\s*:\s*["'](user|human)["']""", re.IGNORECASE)
_PYTHON_START = re.compile(r"\[\s*(\{\s*)?'")
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bard", "bing"), "assistant"),
}


def label(record: Record, fields: Fields, role: str) -> str | None:
    """The record's id, category or document, as text."""
    for name in fields.names[role]:
        if (value := record.get(name)) is not None:
            if isinstance(value, bool):
                return str(value).lower()
            if isinstance(value, dict | list):
                raise ValueError(
                    f"{name!r} must be text or a number. "
                    f"Pick another field with +workload.fields.{role}=NAME."
                )
            return _text(value if isinstance(value, bytes) else str(value), name).strip()
    return None


def conversation(record: Record, fields: Fields) -> Messages:
    """The messages up to the user's last, which leaves out a recorded answer."""
    chosen = "prompt" in fields.chosen
    if not chosen and isinstance(body := record.get("body"), dict):  # an OpenAI batch request
        request = Record(body)
        if any(request.get(name) is not None for name in fields.names["prompt"]):
            record = request
    readings = {
        name: _messages(value, name, chosen)
        for name in fields.names["prompt"]
        if (value := record.get(name)) is not None
    }
    if not readings:
        raise ValueError(fields.no_prompt(record.names))
    (name, messages), *others = readings.items()
    for other, reading in others:
        if reading[-1] not in messages:  # Some sets repeat a turn of `messages` as `prompt`.
            raise ValueError(
                f"both {name!r} and {other!r} hold a prompt. "
                "Pick one with +workload.fields.prompt=NAME."
            )
    if name == "instruction" and not chosen:
        for extra in ("input", "context"):
            if (value := record.get(extra)) is not None:
                messages[-1]["content"] += "\n\n" + _text(value, extra)
    if (system := record.get("system")) is not None and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": _content(system)})
    if sum(len(message["content"]) for message in messages) > source.MAX_RECORD_CHARS:
        raise ValueError(source.record_too_long())
    return messages


def _holds_list(text: str, name: str) -> bool:
    """Under another name, a prompt may well start with JSON: only a whole conversation counts."""
    if name in _LISTS:
        return text.lstrip().startswith("[")
    return bool(_CHAT_START.match(text) and text.rstrip().endswith("]") and _USER_TURN.search(text))


def _messages(value: Any, name: str, chosen: bool) -> Messages:
    if isinstance(value, str) and _holds_list(value, name):
        cell = value.strip()  # A table holds a list as JSON text.
        if _PYTHON_START.match(cell):
            raise ValueError(
                f"{name!r} holds a list as Python prints it, not as JSON. "
                "Save the table as JSON Lines or Parquet."
            )
        value, end = parse_value(cell, 0)
        if end < len(cell):
            raise ValueError(f"text follows the JSON list in {name!r}.")
    if isinstance(value, list):
        if all(isinstance(item, dict) for item in value):
            return _chat([Record(item) for item in value], name)
        if any(isinstance(item, Number | int) for item in value):
            raise ValueError(f"{name!r} holds numbers, perhaps token ids. Give the prompt as text.")
        if len(value) > 1 and name != "turns" and not chosen:
            raise ValueError(
                f"{name!r} holds {len(value)} texts. Give each a record of its own or, if they "
                f"are turns, take the first with +workload.fields.prompt={name}."
            )
        value = value[0]
    if is_blank(value):
        raise ValueError(f"no prompt text: the first turn of {name!r} is empty.")
    return [{"role": "user", "content": _text(value, name)}]


def _chat(turns: list[Record], name: str) -> Messages:
    speakers = [turn.get("role") or turn.get("from") for turn in turns]
    roles = [_ROLES.get(str(speaker).strip().lower()) for speaker in speakers]
    if "user" not in roles:
        found = listed(sorted(set(map(str, speakers))))
        raise ValueError(f"{name!r} has no message from 'user' or 'human', only from {found}.")
    kept = len(roles) - roles[::-1].index("user")
    messages = []
    for number, (turn, speaker, role) in enumerate(
        zip(turns[:kept], speakers, roles, strict=False), 1
    ):
        if role is None or turn.get("tool_calls") is not None:
            what = f"has the role {speaker!r}" if role is None else "calls a tool"
            raise ValueError(
                f"message {number} {what}. Only system, user and assistant text can be read."
            )
        content = _content(turn.get("content") or turn.get("value") or "")
        if content.strip() or role != "system":
            messages.append({"role": role, "content": content})
    if not messages[-1]["content"].strip():
        raise ValueError(f"no prompt text: message {kept} is empty.")
    return messages


def _content(value: Any) -> str:
    if not isinstance(value, list):
        return _text(value, "content")
    texts = []
    for part in value:
        if isinstance(part, dict) and part.get("text") is None:
            raise ValueError(f"a message part of type {part.get('type')!r} holds no text.")
        texts.append(_text(part["text"] if isinstance(part, dict) else part, "content"))
    return "\n".join(texts)


def _text(value: Any, name: str) -> str:
    if not isinstance(value, str | bytes):
        raise ValueError(f"{name!r} must be text, not {type(value).__name__}.")
    try:
        # The round trip finds half a surrogate pair, which JSON allows and tokenizers don't.
        return (value if isinstance(value, bytes) else value.encode()).decode()
    except UnicodeError as error:
        raise ValueError(f"{name!r} is not valid Unicode ({error.args[-1]}).") from None
