"""A request for another API, or a tracer's account of one, as a body for OpenAI's API."""

import json
import math
from collections.abc import Iterator
from typing import Any

from draftgate.workloads.chats import EMPTY, NOT_UNDERSTOOD, NoRequestError
from draftgate.workloads.fields import Record, count, number
from draftgate.workloads.json_rows import opened
from draftgate.workloads.records import Messages
from draftgate.workloads.requests import FEATURES, MEDIA, objects_in

Body = dict[str, Any]
NO_HISTORY = "a history that the log does not hold"

# Objects that hold settings.
_GROUPS = (
    "options",
    "inference_config",
    "parameters",
    "sampling_params",
    "extra_body",
    "additional_model_request_fields",
    "text_generation_config",
    "model_kwargs",
)
_BUDGETS = (
    "max_completion_tokens",
    "max_tokens",
    "max_output_tokens",
    "max_new_tokens",
    "num_predict",
    "max_gen_len",
    "max_token_count",
)
_NUMBERS = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "typical_p",
    "seed",
    "n",
    "repeat_last_n",
    "frequency_penalty",
    "presence_penalty",
)
_REPETITION = ("repetition_penalty", "repeat_penalty")  # Servers know one name or the other.
_FORMATS = ("response_format", "text.format", "output_format", "output_config.format", "format")
_OWN = (
    "tools",
    "functions",
    "tool_choice",
    "function_call",
    "stop",
    "stop_sequences",
    "json_schema",
    "reasoning",
    "thinking",
    *_NUMBERS,
    *_REPETITION,
    *_FORMATS,
)
_AS_THEY_ARE = (
    "model",
    "suffix",
    "parallel_tool_calls",
    *(one for one in FEATURES if one not in _OWN),
)
_OF_NO_EFFECT = ("stream", "stream_options", "keep_alive", "store", "anthropic_version", "raw")
_ROLES = {"human": "user", "ai": "assistant", "model": "assistant"}
_KEPT = ("name", "tool_call_id", "reasoning_content", "reasoning", "function_call")
_CALLS = ("tool_use", "tool_call", "toolUse", "function_call")
_RESULTS = ("tool_result", "toolResult", "tool_call_response", "function_call_output")
_THOUGHTS = ("thinking", "reasoning", "reasoningContent")
_IDS = ("call_id", "tool_use_id", "tool_call_id", "id")


def translated(request: Record, *, templated: bool = False) -> tuple[Body, list[str]]:
    """With `messages`, or with its `prompt` if it has one and that is not to be `templated`.

    Gives also the names in its groups of settings that have no counterpart.
    """
    groups = [opened(request.get(name)) for name in request.among(_GROUPS)]
    holders = [request, *(Record(group) for group in groups if isinstance(group, dict))]
    for name in request.among(_OF_NO_EFFECT):
        request.take(name)
    body = _conversation(request, templated)
    for holder in holders:
        body |= {name: one for name, one in _settings(holder) if one is not None}
    return body, [name for holder in holders[1:] for name in holder.unread()]


def chat_turns(logged: Any) -> Messages:
    """A text, or turns and items as any of the APIs and tracers spell them."""
    if isinstance(logged := opened(logged), str):
        return [{"role": "user", "content": logged}]
    if not isinstance(logged, list) or len(objects_in(logged)) < len(logged):
        raise NoRequestError(NOT_UNDERSTOOD, "its input is neither a text nor a list of messages.")
    turns: Messages = []
    for given in map(_unwrapped, logged):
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


def _conversation(request: Record, templated: bool) -> Body:
    if request.peek("previous_response_id") or isinstance(request.peek("context"), list):
        cause = "it goes on from a history that only its first server had."
        raise NoRequestError(NO_HISTORY, cause)
    if (turns := request.first(("messages", "input"))) is None:
        if not isinstance(text := request.first(("prompt", "inputs", "input_text")), str):
            raise NoRequestError(EMPTY, "no prompt text: its input is empty.")
        if not templated or request.peek("suffix"):
            return {"prompt": text}
        turns = [{"role": "user", "content": text, "images": request.get("images")}]
    system = opened(request.first(("instructions", "system")))
    first = _turn({"role": "system", "content": system}) if system else []
    return {"messages": [*first, *chat_turns(turns)]}


def _settings(holder: Record) -> Iterator[tuple[str, Any]]:
    yield from ((name, opened(holder.get(name))) for name in holder.among(_AS_THEY_ARE))
    yield from ((name, _number(number(holder.get(name)))) for name in holder.among(_NUMBERS))
    if (budget := count(holder.first(_BUDGETS))) >= 1:  # Else it means "no limit".
        yield "max_tokens", _number(budget)
    if (penalty := _number(number(holder.first(_REPETITION)))) is not None:
        yield from dict.fromkeys(_REPETITION, penalty).items()
    yield "stop", opened(holder.first(("stop", "stop_sequences")) or holder.blank("stop") or None)
    tools = opened(holder.first(("tools", "functions", "tool_config.tools")))
    yield "tools", [_tool(one) for one in objects_in(tools) if "cachePoint" not in one] or None
    yield (
        "tool_choice",
        _choice(holder.first(("tool_choice", "tool_config.tool_choice", "function_call"))),
    )
    yield "response_format", _format(holder)
    thinks = holder.first(("think", "thinking.type", "reasoning.effort"))
    if thinks in (True, False, "enabled", "adaptive", "disabled"):
        yield "chat_template_kwargs", {"enable_thinking": thinks not in (False, "disabled")}
    elif thinks:
        yield "reasoning_effort", thinks


def _number(value: float) -> float | None:
    if not math.isfinite(value):
        return None
    return int(value) if value.is_integer() else value


def _tool(tool: Body) -> Body:
    if isinstance(tool.get("function"), dict):
        return tool
    given = Record(tool.get("toolSpec") or tool)
    schema = opened(given.first(("parameters", "input_schema.json", "input_schema")))
    if not given.get("name") or (schema is None and given.get("type") not in (None, "function")):
        cause = f"a tool of type {given.get('type')!r} runs at its provider."
        raise NoRequestError("a tool that its provider runs", cause)
    function = {name: given.get(name) for name in ("name", "description", "strict")}
    function["parameters"] = schema or {"type": "object", "properties": {}}
    return {"type": "function", "function": {k: v for k, v in function.items() if v is not None}}


def _choice(given: Any) -> Any:
    if isinstance(given := opened(given), dict) and given:
        if name := Record(given).first(("function.name", "tool.name", "name")):
            return {"type": "function", "function": {"name": name}}
        given = given.get("type") or next(iter(given))
    return "required" if given == "any" else given or None


def _format(holder: Record) -> Body | None:
    if schema := opened(holder.get("json_schema")):
        given = {"type": "json_schema", "schema": schema}
    elif (given := opened(holder.first(_FORMATS))) == "json":
        return {"type": "json_object"}
    if not isinstance(given, dict) or not given:
        return None
    if given.get("type") in ("json_object", "text") or "json_schema" in given:
        return given
    named = given if given.get("type") == "json_schema" else {"schema": given}
    inner = {name: one for name, one in named.items() if name != "type"}
    return {"type": "json_schema", "json_schema": {"name": "answer"} | inner}


def _unwrapped(turn: Body) -> Body:
    """LangChain names a message's role by its class, or by its `type`."""
    if "lc" in turn and isinstance(fields := turn.get("kwargs"), dict):
        kind = str((turn.get("id") or [""])[-1]).partition("Message")[0].lower()
    elif "role" not in turn and turn.get("type") in ("human", "ai", "system", "tool"):
        kind, fields = turn["type"], turn.get("data") or turn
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
    calls = {at: _call(one) for at, one in enumerate(objects_in(given.get("tool_calls")))}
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
            if (call := _call(fields.values))["id"] not in (
                one["id"] for one in calls.values()
            ) or not call["id"]:
                calls[len(calls)] = call
        elif kind in _THOUGHTS:
            thought = fields.first(("thinking", "reasoning_text.text", "content", "summary"))
            turn["reasoning_content"] = _text(thought)
        elif kind not in ("redacted_thinking", "cachePoint"):
            parts.append(_part(kind, fields, role))
    parts += [_image(f"data:image/png;base64,{data}") for data in given.get("images") or ()]
    if results and not (parts or calls):
        return results
    if calls:
        turn["tool_calls"] = [{k: v for k, v in one.items() if v} for one in calls.values()]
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
        text = next(
            (
                one
                for name in ("text", "content", kind)
                if isinstance(one := fields.values.get(name), str)
            ),
            None,
        )
        if text is not None:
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
        "function": {"name": function.get("name"), "arguments": _json(arguments or {})},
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
