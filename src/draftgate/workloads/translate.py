"""A request for another API, or a tracer's account of one, as a body for OpenAI's API."""

import math
from collections.abc import Iterator
from typing import Any

from draftgate.workloads.chats import EMPTY, NOT_UNDERSTOOD, NoRequestError
from draftgate.workloads.fields import Record, count, number
from draftgate.workloads.json_rows import opened
from draftgate.workloads.requests import BUDGETS, FEATURES, objects_in
from draftgate.workloads.turns import NO_HISTORY, Body, chat_turns

# Objects that hold settings.
_GROUPS = (
    *("options", "inference_config", "parameters", "sampling_params", "extra_body"),
    *("additional_model_request_fields", "text_generation_config", "model_kwargs"),
)
_BUDGETS = (
    *BUDGETS,
    "max_new_tokens",
    "num_predict",
    "max_gen_len",
    "max_token_count",
    "max_tokens_to_sample",
)
_NUMBERS = (
    *("temperature", "top_p", "top_k", "min_p", "typical_p", "seed", "n", "repeat_last_n"),
    *("frequency_penalty", "presence_penalty", "top_logprobs", "min_tokens"),
)
_REPETITION = ("repetition_penalty", "repeat_penalty")  # Servers know one name or the other.
_FORMATS = ("response_format", "text.format", "output_format", "output_config.format", "format")
_OWN = (
    *("tools", "functions", "tool_choice", "function_call", "stop", "stop_sequences"),
    *("json_schema", "reasoning", "thinking", *_NUMBERS, *_REPETITION, *_FORMATS),
)
_AS_THEY_ARE = ("model", "suffix", "parallel_tool_calls", *sorted(FEATURES.keys() - _OWN))
_OF_NO_EFFECT = ("stream", "stream_options", "keep_alive", "store", "anthropic_version", "raw")


def translated(request: Record, *, templated: bool = False) -> tuple[Body, list[str]]:
    """With `messages`, or with its `prompt` if it has one and that is not to be `templated`.

    Gives also the names in its groups of settings that have no counterpart.
    """
    groups = [opened(request.get(name)) for name in request.among(_GROUPS)]
    holders = [request, *(Record(group) for group in groups if isinstance(group, dict))]
    for name in request.among(_OF_NO_EFFECT):
        request.take(name)
    try:
        body = _conversation(request, templated)
        for holder in holders:
            body |= {name: one for name, one in _settings(holder) if one is not None}
    except (TypeError, AttributeError):
        raise NoRequestError(
            NOT_UNDERSTOOD, "a field has a shape that its API does not know."
        ) from None
    return body, [name for holder in holders[1:] for name in holder.unread()]


def _conversation(request: Record, templated: bool) -> Body:
    if request.first(("previous_response_id", "conversation")) or isinstance(
        request.peek("context"), list
    ):
        cause = "it goes on from a history that only its first server had."
        raise NoRequestError(NO_HISTORY, cause)
    if (turns := request.first(("messages", "input"))) is None:
        if not isinstance(text := request.first(("prompt", "inputs", "input_text")), str):
            raise NoRequestError(EMPTY, "no prompt text: its input is empty.")
        if not templated or request.peek("suffix"):
            return {"prompt": text}
        turns = [{"role": "user", "content": text, "images": request.get("images")}]
    system = opened(request.first(("instructions", "system")))
    first = chat_turns([{"role": "system", "content": system}]) if system else []
    return {"messages": [*first, *chat_turns(turns)]}


def _settings(holder: Record) -> Iterator[tuple[str, Any]]:
    for name in holder.among(_AS_THEY_ARE):
        given = opened(holder.get(name))
        if name == "grammar" and isinstance(given, dict):  # TGI's.
            kind = "regex" if given.get("type") == "regex" else "json_schema"
            yield from _settings(Record({kind: given.get("value")}))
            continue
        yield name, {"true": True, "false": False}.get(str(given).lower(), given)
    yield from ((name, _number(number(holder.get(name)))) for name in holder.among(_NUMBERS))
    if holder.get("do_sample") is False and holder.peek("temperature") is None:
        yield "temperature", 0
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
        own = opened(holder.peek("chat_template_kwargs")) or {}
        yield "chat_template_kwargs", {"enable_thinking": thinks not in (False, "disabled")} | own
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
