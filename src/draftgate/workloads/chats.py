"""A logged conversation, as far as the request that its last answer replied to."""

import json
from dataclasses import dataclass, field
from typing import Any

from draftgate.errors import InputError
from draftgate.workloads.fields import Record, listed
from draftgate.workloads.json_rows import parse_cell
from draftgate.workloads.records import Messages

LETTERS_A_TOKEN = 4  # Where no tokenizer is at hand.
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bard", "bing"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython"), "tool"),
    "function_call": "assistant",  # ShareGPT: its value is the call, as JSON.
}
_FOR_THE_TEMPLATE = ("name", "tool_call_id", "reasoning_content", "reasoning", "thinking")
_SAYS_IT = ("content", "value", "text", "tool_calls", "function_call")
EMPTY, REJECTED = "no prompt text", "a request that the chat template rejects"
NOT_TEXT, NOT_UNDERSTOOD = "a part that is not text", "content that is not understood"


class NoRequestError(InputError):
    """A sound record that holds nothing to send. `cause` is the same for all of its kind."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause = cause


@dataclass(slots=True)
class Chat:
    messages: Messages
    parts: dict[int, list[str]] = field(default_factory=dict)
    later_turns: tuple[str, ...] = ()
    answer: str = ""
    is_text: bool = False

    def prepend(self, messages: Messages) -> None:
        self.messages[:0] = messages
        self.parts = {at + len(messages): texts for at, texts in self.parts.items()}


def plain_chat(logged: Any) -> Chat | None:
    """Most requests need no more care than this: turns of text, and a user's at the end."""
    if type(logged) is not list:
        return None
    role = content = ""
    for turn in logged:
        if type(turn) is not dict or len(turn) != 2:
            return None
        role, content = turn.get("role", ""), turn.get("content", 0)
        if role not in ("user", "system", "assistant") or type(content) is not str:
            return None
        if not content.isascii():
            text_of(content, "content")
    return Chat(list(logged)) if role == "user" and content and not content.isspace() else None


def chat_of(logged: list[dict[str, Any]], name: str) -> Chat:
    speakers = [turn.get("role") or Record(turn).first(("role", "from")) for turn in logged]
    if not any(speakers) and (name == "turns" or len(logged) == 1):
        return turns_of(["\n".join(_texts(Record(turn))) for turn in logged], name)
    roles = [_ROLES.get(str(speaker).strip().lower()) for speaker in speakers]
    if "user" not in roles:
        found = listed(sorted(set(map(str, speakers))))
        cause = f"{name!r} has no message from 'user' or 'human', only from {found}."
        raise NoRequestError("no message from a user", cause)
    kept = max(at for at, role in enumerate(roles, 1) if role in ("user", "tool"))
    asked = kept
    while kept < len(roles) and roles[kept] == "system":  # A last word before the answer.
        kept += 1
    chat = Chat([])
    for at, (one, speaker, role) in enumerate(zip(logged[:kept], speakers, roles, strict=False)):
        if role is None:
            cause = (
                f"message {at + 1} has the role {speaker!r}, which no template is known to take."
            )
            raise NoRequestError("an unknown role", cause)
        if len(one) == 2 and type(content := one.get("content")) is str:
            chat.messages.append({"role": role, "content": text_of(content, "content")})
            continue
        texts = _texts(turn := Record(one))
        message = {"role": role, "content": "\n".join(texts)}
        if len(texts) > 1:
            chat.parts[at] = texts
        if len(turn.names) > 2 or role == "assistant":
            message |= _beside_the_text(turn, one, speaker == "function_call")
        chat.messages.append(message)
    if roles[asked - 1] == "user" and not chat.messages[asked - 1]["content"].strip():
        raise NoRequestError(EMPTY, f"no prompt text: message {asked} is empty.")
    if kept < len(logged):
        answer = Record(logged[kept]).first(("content", "value"))
        chat.answer = answer if isinstance(answer, str) else ""
    return chat


def turns_of(turns: list[Any], name: str) -> Chat:
    """What one user says, turn after turn."""
    if turns[0] is None or not (first := text_of(turns[0], name)).strip():
        raise NoRequestError(EMPTY, f"no prompt text: the first turn of {name!r} is empty.")
    later = tuple(text_of(one, name) for one in turns[1:] if isinstance(one, str) and one.strip())
    return Chat([{"role": "user", "content": first}], later_turns=later, is_text=True)


def _beside_the_text(turn: Record, logged: dict[str, Any], is_call: bool) -> dict[str, Any]:
    found = {name: one for name in _FOR_THE_TEMPLATE if (one := turn.get(name)) is not None}
    call = parse_cell(turn.get("value"), "value") if is_call else turn.get("function_call")
    calls = turn.get("tool_calls")
    if call and not calls:
        each = call if isinstance(call, list) else [call]
        calls = [{"type": "function", "function": one} for one in each]
    if calls:
        calls = parse_cell(calls, "tool_calls")
        found["tool_calls"] = calls if isinstance(calls, list) else [calls]
        if is_call or logged.get("content", "") is None:
            found["content"] = "" if is_call else None
    if found:
        text_of(json.dumps(found, ensure_ascii=False, default=str), "tool_calls")
    return found


def _texts(turn: Record) -> list[str]:
    content = turn.first(("content", "value", "text"))
    if content is None:
        if not turn.among(_SAYS_IT):
            cause = f"a message has only {listed(turn.names)}, and no content."
            raise NoRequestError(NOT_UNDERSTOOD, cause)
        return [turn.blank("content") or turn.blank("value")]  # Blank text is text too.
    objects = content if isinstance(content, list) else [content]
    if all(isinstance(one, dict) and not one.keys() & {"type", "text"} for one in objects):
        if _ROLES.get(str(turn.first(("role", "from"))).strip().lower()) != "tool":
            raise NoRequestError(NOT_UNDERSTOOD, "a message's content is an object, and no text.")
        return [json.dumps(content, ensure_ascii=False)]
    return parts_of(content)


def parts_of(content: Any) -> list[str]:
    if type(content) is str:
        return [text_of(content, "content")]
    texts = []
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, dict) and part.get("text") is None:
            cause = f"a message part of type {part.get('type')!r} holds no text."
            raise NoRequestError(NOT_TEXT, cause)
        texts.append(text_of(part["text"] if isinstance(part, dict) else part, "content"))
    return texts


def text_of(value: Any, name: str) -> str:
    if type(value) is str and value.isascii():
        return value
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value)
    if not isinstance(value, str | bytes):
        raise ValueError(f"{name!r} must be text, not {type(value).__name__}.")
    try:
        # The round trip finds half a surrogate pair, which JSON allows and tokenizers don't.
        return (value if isinstance(value, bytes) else value.encode()).decode()
    except UnicodeError as error:
        cause = f"{name!r} is not valid Unicode ({error.args[-1]})."
        raise NoRequestError("text that is not Unicode", cause) from None
