"""Which API a record was logged for, and the text of a request that is no chat of texts."""

import hashlib
import json
import re
from functools import lru_cache
from typing import Any

from draftgate.workloads.chats import EMPTY, Chat, NoRequestError, text_of
from draftgate.workloads.fields import Record
from draftgate.workloads.json_rows import opened
from draftgate.workloads.requests import MEDIA, Route, objects_in
from draftgate.workloads.withheld import NO_CALL, NO_TEXT, WithheldError

PLACES = ("url", "endpoint", "path")
_OF_RESPONSES = {"instructions", "max_output_tokens", "temperature", "tools", "text", "stream"}
_OF_MESSAGES = ("tool_use", "tool_result", "thinking")
OLLAMA = "Ollama's API"
API_NAMES = {Route.RESPONSES: "OpenAI's Responses API", Route.MESSAGES: "Anthropic's Messages API"}
_FOR_NO_TEXT = re.compile(
    r"(^|/v\d+|/api|/deployments/[^/]+)/(embed|embeddings?|rerank|score|moderations|(audio|images)/\w+)$"
)
_FOR_NO_MODEL = re.compile(
    r"(^|/v\d+|/api)/(health\w*|metrics|models|tags|(de)?tokenize|messages/count_tokens)$"
)
_TELLING = (
    "encoding_format",
    "dimensions",
    "inference_config",
    "tool_config",
    "text_generation_config",
    "inputs",
    "options",
    "format",
    "keep_alive",
    "raw",
    "think",
)
_ITS_OPTIONS = ("temperature", "top_k", "top_p", "min_p", "seed", "stop", "repeat_penalty")


def api_of(record: Record, request: Record) -> Route | str:
    """A route that servers have, or the name of an API that must be translated.

    By its URL, or else by its shape. Whether a bare text is a chat is decided later.
    """
    for holder in (record,) if record is request else (record, request):
        for name in holder.among(PLACES):
            if found := _api_at(str(holder.peek(name))):
                holder.take(name)
                return found
    if request.among(_TELLING) and (found := _foreign(request)):
        return found
    return _route(request)


@lru_cache(maxsize=256)
def _api_at(url: str) -> Route | str | None:
    place = url.partition("?")[0].rstrip("/")
    if _FOR_NO_TEXT.search(place):
        raise WithheldError(NO_TEXT)
    if _FOR_NO_MODEL.search(place):
        raise WithheldError(NO_CALL)
    if place.endswith(("api/chat", "api/generate")):
        return OLLAMA
    routes = (Route.CHAT, Route.RESPONSES, Route.MESSAGES)
    return next((route for route in routes if place.endswith(route.removeprefix("/v1"))), None)


def _foreign(request: Record) -> str | None:
    body = request.values
    if "input" in body and request.among(("encoding_format", "dimensions")):
        raise WithheldError(NO_TEXT)
    if request.among(("inference_config", "tool_config", "text_generation_config")):
        return "Bedrock's API"
    if isinstance(body.get("inputs"), str) and isinstance(opened(body.get("parameters")), dict):
        return "TGI's API"
    options, shape = opened(body.get("options")), opened(body.get("format"))
    by_options = isinstance(options, dict) and (
        not options or any(one.startswith("num_") or one in _ITS_OPTIONS for one in options)
    )
    by_format = shape == "json" or isinstance(shape, dict)
    by_name = "keep_alive" in body or any(type(body.get(one)) is bool for one in ("raw", "think"))
    return OLLAMA if "model" in body and (by_options or by_format or by_name) else None


def _route(request: Record) -> Route | str:
    body = request.values
    alone = "input" in body and "model" in body and not any(map(body.get, ("messages", "prompt")))
    # With no more than those two, it may as well ask for an embedding.
    if alone and (
        any(request.peek(name) is not None for name in _OF_RESPONSES) or objects_in(body["input"])
    ):
        return Route.RESPONSES
    for turn in turns if type(turns := body.get("messages")) is list else ():
        if type(turn) is not dict:
            continue
        if type(content := turn.get("content")) is list and any(
            part.get("type") in _OF_MESSAGES or "source" in part for part in objects_in(content)
        ):
            return Route.MESSAGES
        if len(turn) > 2 and turn.get("images") and "model" in body:
            return OLLAMA
    by_tools = "tools" in body and any("input_schema" in one for one in objects_in(body["tools"]))
    return Route.MESSAGES if by_tools and body.get("messages") else Route.CHAT


def outline(request: Record) -> Chat:
    """All its texts, as one chat that any template takes. It gives a length and a split."""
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
