"""Which API a record was logged for, and the text of a request that is no chat of texts."""

import hashlib
import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from draftgate.workloads.chats import EMPTY, Chat, NoRequestError, text_of
from draftgate.workloads.fields import Record
from draftgate.workloads.json_rows import opened
from draftgate.workloads.requests import MEDIA, Route, objects_in
from draftgate.workloads.withheld import NO_CALL, NO_TEXT, WithheldError

PLACES = ("url", "endpoint", "path")
OLLAMA, BEDROCK, TGI = "Ollama's API", "Bedrock's API", "TGI's API"
API_NAMES = {Route.RESPONSES: "OpenAI's Responses API", Route.MESSAGES: "Anthropic's Messages API"}
_API = (
    r"(^|/v\d\w*|^/api|:\d+/api|/openai|/deployments/[^/]+)/"  # What stands before a route's name.
)
_PLACES: dict[Route | str, str] = {
    NO_TEXT: _API + r"(embed|embeddings?|rerank|score|moderations|(audio|images)/\w+)$",
    NO_CALL: _API + r"(health\w*|metrics|models|tags|(de)?tokenize|messages/count_tokens)$",
    OLLAMA: "api/(chat|generate)$",
    Route.CHAT: "/chat/completions$",
    Route.RESPONSES: _API + "responses$",
    Route.MESSAGES: _API + "messages$",
}
_OF_DATA_SETS = ("instruction", "conversations", "turns", "history", "system_prompt")
_OF_RESPONSES = ("instructions", "max_output_tokens", "temperature", "top_p", "tools", "text")
_ALSO_OF_RESPONSES = ("stream", "reasoning", "store", "previous_response_id", "conversation")
_BLOCKS_OF_MESSAGES = ("tool_use", "tool_result", "thinking")
_OF_EMBEDDINGS = ("encoding_format", "dimensions", "keep_alive", "options", "truncate")
_OF_BEDROCK = ("inference_config", "tool_config", "text_generation_config")
_OF_OLLAMA = ("options", "format", "keep_alive", "raw", "think", "images")
_TELLING = ("input", "inputs", "system", "stop_sequences", "thinking", *_OF_BEDROCK, *_OF_OLLAMA)


def api_of(record: Record, request: Record) -> Route | str:
    """A route that servers have, or the name of an API that must be translated.

    By its URL, or else by its shape. Whether a bare text is a chat is decided later.
    """
    if request.among(_OF_DATA_SETS):  # Its columns only happen to have an API's names.
        return Route.CHAT
    for holder in (record,) if record is request else (record, request):
        for name in holder.among(PLACES):
            if found := _api_at(str(holder.peek(name))):
                if found in (NO_TEXT, NO_CALL):
                    raise WithheldError(found)
                holder.take(name)
                return found
    if request.among(_TELLING) and (found := _by_fields(request, whole=request is not record)):
        return found
    return _by_messages(request.values)


@lru_cache(maxsize=256)
def _api_at(url: str) -> Route | str | None:
    place = url.partition("?")[0].rstrip("/")
    return next((api for api, pattern in _PLACES.items() if re.search(pattern, place)), None)


def _by_fields(request: Record, *, whole: bool) -> Route | str | None:
    """Unless it is a `whole` body, it has the log's own fields too."""
    body = request.values

    def has(*names: str) -> bool:
        return any(request.peek(name) is not None for name in request.among(names))

    if has(*_OF_BEDROCK):
        return BEDROCK
    if isinstance(body.get("inputs"), str) and not has("messages", "prompt"):
        return TGI if whole or isinstance(opened(body.get("parameters")), dict) else None
    if "model" not in body:
        return None
    if "input" in body and not has("messages", "prompt"):
        if has(*_OF_EMBEDDINGS) or "embed" in str(body["model"]).lower():
            raise WithheldError(NO_TEXT)
        # With no more than those two, it may still ask for an embedding.
        is_for_text = has(*_OF_RESPONSES, *_ALSO_OF_RESPONSES) or objects_in(body["input"])
        return Route.RESPONSES if is_for_text else None
    options, shape = opened(body.get("options")), opened(body.get("format"))
    if (
        (isinstance(options, dict) and all(re.fullmatch("[a-z_]{4,}", name) for name in options))
        or (shape == "json" or isinstance(shape, dict) or "keep_alive" in body)
        or any(type(body.get(name)) is bool for name in ("raw", "think"))
        or (isinstance(body.get("images"), list) and has("prompt"))
    ):
        return OLLAMA
    system = body.get("system")
    is_anthropics = has("stop_sequences", "thinking.budget_tokens") or objects_in(system)
    return Route.MESSAGES if has("messages") and (is_anthropics or (whole and system)) else None


def _by_messages(body: Mapping[str, Any]) -> Route | str:
    for turn in turns if type(turns := body.get("messages")) is list else ():
        if type(turn) is not dict:
            continue
        if type(content := turn.get("content")) is list and any(
            part.get("type") in _BLOCKS_OF_MESSAGES or "source" in part
            for part in objects_in(content)
        ):
            return Route.MESSAGES
        if len(turn) > 2 and turn.get("images") and "model" in body:
            return OLLAMA
    by_tools = "tools" in body and any("input_schema" in one for one in objects_in(body["tools"]))
    return Route.MESSAGES if by_tools and turns else Route.CHAT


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
