"""From a record to the request that a server is sent, with every field that its client gave."""

import math
import re
from collections.abc import Iterator
from typing import Any

from draftgate.workloads.encode import plain_text
from draftgate.workloads.fields import Record, count, field_key, number
from draftgate.workloads.json_rows import opened
from draftgate.workloads.records import Prompt
from draftgate.workloads.requests import (
    BUDGETS,
    FEATURES,
    PLAIN,
    LoggedRequest,
    Route,
    asks_for,
    objects_in,
)

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_TEXTS: tuple[str, ...] = ("model", "user", "grammar", "regex", "ebnf", "guided_regex", "lora_path")
_TEXTS += ("input", "instructions", "system", "suffix")
# A `Prompt` has these, whatever its file called them.
_READ = ("tools", "functions", "stop", "stop_sequences", "chat_template_kwargs")
_SETTINGS = tuple(name for name in FEATURES if name not in _READ)
_OF_NO_EFFECT = ("seed", "logprobs", "top_logprobs")  # On the law of an output.
_KNOWN = {*map(field_key, FEATURES)}
_CONVERSATION = ("messages", "prompt", "conversations", "conversation", "turns", "instruction")
# Where a request's fields lie among the log's own, these are the log's.
_NOT_SENT = re.compile(
    r"^(response|output|completion|answer|choices|usage|headers|latency|duration)(?!_format|_config)"
    r"|api.?key|^key$|auth|secret|password|email|^(prompt|total|input)_tokens$|_token$|_ms$",
    re.IGNORECASE,
)
# In a data set these are columns. Only a request means a setting by them.
_AMBIGUOUS = ("n", "seed", "echo", "grammar", "regex", "logprobs", "lora", "reasoning", "thinking")
_NUMBER = re.compile(r"^(temperature|top.?[kp]|min_p|n|seed)$|_penalty$|max.*tokens$", re.I)
_LIST = re.compile(r'\s*\[\s*\{\s*"(role|type|name|content)"')
_OF_COMPLETIONS = ("suffix", "best_of", "prompt_logprobs")


def with_lists(row: dict[str, Any]) -> dict[str, Any]:
    """A table holds these as JSON text."""
    for name in ("messages", "input", "tools"):
        is_list = type(cell := row.get(name)) is str and _LIST.match(cell)
        if is_list and (name != "input" or "model" in row):
            row = row | {name: opened(cell)}
    return row


def is_for_completions(request: Record) -> bool:
    """It has a field that only that route takes."""
    given = request.values
    only_there = any(map(request.peek, _OF_COMPLETIONS)) or type(given.get("logprobs")) is int
    return "model" in given and isinstance(request.peek("prompt"), str) and only_there


def _settings_of(request: Record) -> Iterator[tuple[str, Any]]:
    is_request = not request.values.keys().isdisjoint(("messages", "model"))
    for name in request.among(_SETTINGS):
        value = _cell(request, name)
        worded = name in ("reasoning", "thinking") and isinstance(value, str)
        if value is not None and not worded and (is_request or name not in _AMBIGUOUS):
            yield name, value


def beyond_the_engine(request: Record) -> set[str]:
    """What it asks for that only a server can do."""
    asked = (name for name, value in _settings_of(request) if asks_for(name, value))
    return {FEATURES[name] for name in asked if name not in _OF_NO_EFFECT}


def logged_request(
    record: Record, request: Record, route: Route, prompt: Prompt, *, outlined: bool
) -> LoggedRequest:
    """Without the conversation, unless the record holds that as a server takes it."""
    turns = objects_in(request.values.get("messages"))
    as_taken = bool(turns) and all(turn.get("role") in _ROLES for turn in turns)
    if request is record:
        body = _among_the_logs_fields(record, route, prompt)
        # A data set goes on to the answer, and may keep its system text apart.
        if not (outlined or body.get("continue_final_message")):
            as_taken = as_taken and (record.peek("system") or record.peek("system_prompt")) is None
            turns = [_without_nulls(turn) for turn in turns[: len(prompt.messages)]]
    else:
        body = dict(request.values)
    for name in body:
        request.take(name)
    logged = LoggedRequest(route, body).changed(stream=None, stream_options=None)
    if route is not Route.CHAT:
        return logged
    logged = logged.changed(**dict.fromkeys(name for name in _CONVERSATION if name != "messages"))
    if not (as_taken or outlined):
        return logged.changed(messages=None)
    return logged.changed(messages=prompt.messages if turns == prompt.messages else turns)


def completed(prompt: Prompt) -> LoggedRequest:
    """With the conversation, and the template's arguments that the study has settled on."""
    logged = prompt.logged or LoggedRequest(Route.CHAT, {})
    if logged.route is not Route.CHAT:
        return logged
    if prompt.rendered:
        bare = logged.changed(messages=None, chat_template_kwargs=None, prompt=plain_text(prompt))
        return LoggedRequest(Route.COMPLETIONS, bare.body)
    fields: dict[str, Any] = {"chat_template_kwargs": prompt.template_arguments}
    if "messages" not in logged.body:
        fields["messages"] = prompt.messages_in_parts()
    if prompt.tools and not logged.tools:
        fields["tools"] = prompt.tools
    return logged.changed(**fields)


def _among_the_logs_fields(record: Record, route: Route, prompt: Prompt) -> dict[str, Any]:
    """A row with `messages` or `model` is a request. Of a data set's, only settings are sent."""
    given, own = record.values, prompt.settings
    body: dict[str, Any] = {
        name: getattr(own, name) for name in ("temperature", "top_p", "top_k", "max_tokens", "stop")
    }
    body["stop"] = own.stop and [*own.stop]
    if given.get("top_k") == -1:  # Servers differ in how they spell "off".
        body["top_k"] = -1
    if route is not Route.CHAT:
        body = {name: _cell(record, name) for name in given if name in PLAIN or name in _READ}
    elif spelt := next((name for name in BUDGETS if type(_cell(record, name)) is int), None):
        body |= {"max_tokens": None, spelt: _cell(record, spelt)}
    body |= {"model": record.get("model"), **dict(_settings_of(record))}
    if "messages" in given or "model" in given:
        unknown = (name for name in sorted(record.unread()) if field_key(name) not in _KNOWN)
        body |= {name: _cell(record, name) for name in unknown if not _NOT_SENT.search(name)}
    # A cell such as n/a stays unread, and so is counted as ignored.
    body = {
        name: value
        for name, value in body.items()
        if value is not None and not (isinstance(value, str) and _NUMBER.search(name))
    }
    for name in body:
        record.take(name)
    return body


def _cell(record: Record, name: str) -> Any:
    """A table holds every value as text, and a spreadsheet writes 2 as 2.0."""
    value = record.peek(name)
    in_a_table = all(isinstance(one, str | list) for one in record.values.values())
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if name in _TEXTS or not (in_a_table and isinstance(value, str)):
        return value
    if value.strip().lower() in ("true", "false"):
        return value.strip().lower() == "true"
    if math.isfinite(found := count(value) if name in BUDGETS else number(value)):
        return int(found) if found.is_integer() else found
    return opened(value)


def _without_nulls(turn: dict[str, Any]) -> dict[str, Any]:
    """Parquet gives every message the fields of all."""
    return {name: one for name, one in turn.items() if one is not None or name == "content"}
