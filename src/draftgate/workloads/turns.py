"""Messages, as any of the APIs and tracers spell them, as OpenAI's chat has them."""

import json
from typing import Any

from draftgate.workloads.chats import NOT_UNDERSTOOD, NoRequestError
from draftgate.workloads.fields import Record
from draftgate.workloads.json_rows import opened
from draftgate.workloads.records import Messages
from draftgate.workloads.requests import MEDIA, objects_in

Body = dict[str, Any]
NO_HISTORY = "a history that the log does not hold"
_ROLES = {"human": "user", "ai": "assistant", "model": "assistant"}
_KEPT = ("name", "tool_call_id", "reasoning_content", "reasoning", "function_call")
_CALLS = ("tool_use", "tool_call", "tool-call", "toolUse", "function_call")
_RESULTS = (
    "tool_result",
    "tool-result",
    "toolResult",
    "tool_call_response",
    "function_call_output",
)
_THOUGHTS = ("thinking", "reasoning", "reasoningContent")
_IDS = ("call_id", "tool_use_id", "tool_call_id", "id")


def chat_turns(logged: Any) -> Messages:
    """A text, or turns and items as any of the APIs and tracers spell them."""
    if isinstance(logged := opened(logged), str):
        return [{"role": "user", "content": logged}]
    if not isinstance(logged, list) or len(objects_in(logged)) < len(logged):
        raise NoRequestError(NOT_UNDERSTOOD, "its input is neither a text nor a list of messages.")
    turns: Messages = []
    for given in map(_unwrapped, logged):
        if given.get("type") == "item_reference":
            raise NoRequestError(NO_HISTORY, "it refers to an item that only its first server had.")
        if "role" in given:
            turns += _turn(given)
            continue
        # An item of the Responses API. A thought, a text and calls make one turn.
        for turn in _turn({"role": "assistant", "content": [given]}):
            if turns and turns[-1]["role"] == turn["role"] == "assistant":
                calls = [*turns[-1].get("tool_calls", ()), *turn.get("tool_calls", ())]
                turns[-1] = turn | turns[-1] | ({"tool_calls": calls} if calls else {})
            else:
                turns.append(turn)
    return turns


def _unwrapped(turn: Body) -> Body:
    """LangChain names a message's role by its class, or by its `type`."""
    if "lc" in turn and isinstance(fields := turn.get("kwargs"), dict):
        kind = str((turn.get("id") or [""])[-1]).partition("Message")[0].lower()
    elif "role" not in turn and turn.get("type") in ("human", "ai", "system", "tool"):
        kind, fields = turn["type"], turn.get("data") or turn
    elif "additional_kwargs" in turn:
        kind, fields = str(turn.get("role")), turn
    else:
        return turn
    return (
        {"role": kind}
        | (fields.get("additional_kwargs") or {})
        | {name: one for name, one in fields.items() if one or name == "content"}
    )


def _turn(given: Body) -> Messages:
    """The results of tools that it holds come first, each as a message."""
    role = _ROLES.get(role := str(given["role"]).lower(), role)
    calls = [*map(_call, objects_in(given.get("tool_calls")))]
    content = given.get("content", given.get("parts"))
    if content is None and not (calls or given.get("function_call") or "content" in given):
        raise NoRequestError(NOT_UNDERSTOOD, f"a message from {role!r} has no content.")
    results, parts = list[Body](), list[Body]()
    turn = {name: given[name] for name in _KEPT if given.get(name)}
    if isinstance(given.get("thinking"), str):
        turn["reasoning_content"] = given["thinking"]
    if given.get("tool_name"):
        turn["name"] = given["tool_name"]
    for block in content if isinstance(content, list) else [content] * (content is not None):
        kind, fields = _block(block)
        if kind in _RESULTS:
            results.append(_result(fields))
        elif kind in _CALLS:
            call = _call(fields.values)  # LangChain may list it in both places.
            if not call["id"] or all(call["id"] != known["id"] for known in calls):
                calls.append(call)
        elif kind in _THOUGHTS:
            thought = fields.first(("thinking", "reasoning_text.text", "content", "summary"))
            turn["reasoning_content"] = _text(thought)
        elif kind not in ("redacted_thinking", "cachePoint"):
            parts.append(_part(kind, fields, role))
    parts += [_image(f"data:image/png;base64,{data}") for data in given.get("images") or ()]
    if results and not (parts or calls):
        return results
    if calls:
        turn["tool_calls"] = [{k: v for k, v in one.items() if v} for one in calls]
    plain = len(parts) <= 1 and all(part["type"] == "text" for part in parts)
    return [*results, {"role": role, "content": _text(parts) if plain else parts} | turn]


def _block(block: Any) -> tuple[str, Record]:
    """Its kind, and its fields. Converse names the kind by the block's one key."""
    if isinstance(block, str):
        return "text", Record({"text": block})
    if not isinstance(block, dict):
        return "json", Record({"json": block})
    if isinstance(kind := block.get("type"), str):
        return kind, Record(block)
    kind = next(iter(block), "")
    return kind, Record(
        block[kind] if isinstance(block.get(kind), dict) and kind != "json" else block
    )


def _part(kind: str, fields: Record, role: str) -> Body:
    if kind in ("text", "input_text", "output_text", "refusal"):
        for name in ("text", "content", kind):
            if isinstance(text := fields.values.get(name), str):
                return {"type": "text", "text": text}
    if kind in ("image", "input_image") or fields.peek("modality") == "image":
        if isinstance(url := fields.first(("image_url", "source.url", "uri", "url")), str):
            return _image(url)
        if isinstance(
            data := fields.first(("source.data", "source.bytes", "content", "base64", "data")), str
        ):
            media = (
                fields.first(("source.media_type", "mime_type"))
                or f"image/{fields.get('format') or 'png'}"
            )
            return _image(f"data:{media};base64,{data}")
    elif kind in MEDIA:
        return dict(fields.values)
    elif role == "tool":  # Whatever the tool gave.
        return {"type": "text", "text": _json(fields.values.get("json", fields.values))}
    raise NoRequestError(NOT_UNDERSTOOD, f"a message part of type {kind!r} is not understood.")


def _image(url: str) -> Body:
    return {"type": "image_url", "image_url": {"url": url}}


def _call(given: Any) -> Body:
    outer = Record(given)
    function = Record(inner) if isinstance(inner := outer.get("function"), dict) else outer
    arguments = function.first(("arguments", "input", "args"))
    return {
        "id": outer.first(_IDS),
        "type": "function",
        "function": {
            "name": function.first(("name", "tool_name")),
            "arguments": _json(arguments or {}),
        },
    }


def _result(fields: Record) -> Body:
    given = fields.first(("content", "output", "response", "result"))
    blocks = objects_in(given)
    if not (blocks and all(one.keys() & {"type", "text", "json"} for one in blocks)):
        given = "" if given is None else _json(given)
    call_id = fields.first(_IDS)
    return _turn({"role": "tool", "content": given, "tool_call_id": call_id})[-1]


def _text(content: Any) -> str:
    texts = [str(part.get("text", "")) for part in objects_in(content)]
    return content if isinstance(content, str) else "\n".join(texts)


def _json(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def calls_a_tool(value: Any) -> bool:
    """Somewhere in these messages, or in this reply."""
    if isinstance(value, dict):
        is_call = value.get("type") in _CALLS or value.get("tool_calls")
        return bool(is_call) or calls_a_tool([*value.values()])
    return isinstance(value, list) and any(map(calls_a_tool, value))
