"""Which API a record was logged for, and the text of a request that is no plain chat."""

import hashlib
import json
from typing import Any

from draftgate.workloads.chats import EMPTY, Chat, NoRequestError, text_of
from draftgate.workloads.fields import Record
from draftgate.workloads.requests import MEDIA, Route, objects_in

PLACES = ("url", "endpoint", "path")
_OF_RESPONSES = {"instructions", "max_output_tokens", "temperature", "tools", "text", "stream"}
_OF_MESSAGES = ("tool_use", "tool_result", "thinking")


def route_of(record: Record, request: Record) -> Route:
    """By its URL, or else by its shape. Whether a bare text is a chat is decided later."""
    for holder in (record, request):
        for name in holder.among(PLACES):
            place = str(holder.peek(name)).partition("?")[0].rstrip("/")
            for route in (Route.CHAT, Route.RESPONSES, Route.MESSAGES):
                if place.endswith(route.removeprefix("/v1")):
                    holder.take(name)
                    return route
    body = request.values
    alone = body.keys() >= {"model", "input"} and not any(map(body.get, ("messages", "prompt")))
    # With no more than those two, it may as well ask for an embedding.
    if alone and (
        any(request.peek(name) is not None for name in _OF_RESPONSES) or objects_in(body["input"])
    ):
        return Route.RESPONSES
    contents = (turn.get("content") for turn in objects_in(body.get("messages")))
    parts = (part for content in contents for part in objects_in(content))
    if any(part.get("type") in _OF_MESSAGES or "source" in part for part in parts):
        return Route.MESSAGES
    by_tools = any("input_schema" in tool for tool in objects_in(body.get("tools")))
    return Route.MESSAGES if by_tools and body.get("messages") else Route.CHAT


def outline(request: Record) -> Chat:
    """All its texts, as one chat that any template takes. It gives a length and a split."""
    if request.peek("previous_response_id"):
        cause = "previous_response_id names a history that only its first server had."
        raise NoRequestError("a history that the log does not hold", cause)
    turns = request.first(("messages", "input"))
    texts = {"system": [_text(request.first(("instructions", "system")))], "user": []}
    for turn in objects_in(turns) or [{"content": turns}]:
        role = "system" if turn.get("role") in ("system", "developer") else "user"
        texts[role].append(
            _text(turn.get("content") or turn.get("tool_calls") or turn.get("output"))
        )
    joined = {role: text_of("\n".join(own).strip(), "content") for role, own in texts.items()}
    if not joined["user"]:
        raise NoRequestError(EMPTY, "no prompt text: its input is empty.")
    return Chat([{"role": role, "content": text} for role, text in joined.items() if text])


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(map(_text, content))
    if not isinstance(content, dict):
        return "" if content is None else str(content)
    whole = json.dumps(content, ensure_ascii=False, default=str)
    if content.get("type") in MEDIA:  # So that two images differ.
        return f"[{hashlib.sha256(whole.encode(errors='replace')).hexdigest()[:12]}]"
    return _text(content.get("text") or content.get("content") or whole)
