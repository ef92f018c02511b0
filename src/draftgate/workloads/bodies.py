"""From a record to the request that a server is sent, with every field that its client gave."""

import contextlib
import re
from typing import Any

from draftgate.workloads.encode import plain_text
from draftgate.workloads.fields import Record, number
from draftgate.workloads.json_rows import parse_cell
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
_TEXTS = ("model", "user", "grammar", "regex", "ebnf", "guided_regex", "lora_path")
# A `Prompt` has these, whatever its file called them.
_READ = ("tools", "functions", "stop", "stop_sequences", "chat_template_kwargs")
_SETTINGS = tuple(name for name in FEATURES if name not in _READ)
_OF_NO_EFFECT = ("seed", "logprobs", "top_logprobs")  # On the law of an output.
_CONVERSATION = ("messages", "prompt", "conversations", "conversation", "turns", "instruction")
# Where a request's fields lie among the log's own, these are the log's.
_NOT_SENT = re.compile(
    r"^(response|output|completion|answer|choices|usage|headers)$|key$|auth|secret|password"
    r"|^(prompt|completion|total|input|output)_tokens$|token$",
    re.IGNORECASE,
)


def beyond_the_engine(request: Record) -> set[str]:
    """What it asks for that only a server can do."""
    names = (name for name in request.among(_SETTINGS) if name not in _OF_NO_EFFECT)
    return {FEATURES[name] for name in names if asks_for(name, _cell(request, name))}


def logged_request(
    record: Record, request: Record, route: Route, prompt: Prompt, *, outlined: bool
) -> LoggedRequest:
    """Without the conversation, unless the record holds that as a server takes it."""
    turns = objects_in(request.values.get("messages"))
    as_taken = bool(turns) and all(turn.get("role") in _ROLES for turn in turns)
    if request is record:
        body = _among_the_logs_fields(record, route, prompt)
        if not outlined:  # A data set goes on to the answer, and may keep its system text apart.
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
        body = {name: value for name, value in given.items() if name in PLAIN or name in _READ}
    elif spelt := next((name for name in BUDGETS if type(given.get(name)) is int), None):
        body |= {"max_tokens": None, spelt: given[spelt]}
    for name in record.among((*_SETTINGS, "model")):
        body[name] = _cell(record, name)
        record.take(name)
    if "messages" in given or "model" in given:
        body |= {
            name: given[name] for name in sorted(record.unread()) if not _NOT_SENT.search(name)
        }
    return {name: value for name, value in body.items() if value is not None}


def _cell(record: Record, name: str) -> Any:
    """A table holds every value as text, and a spreadsheet writes 2 as 2.0."""
    value = record.peek(name)
    if name in _TEXTS:
        return value
    if isinstance(value, str) and value.strip().lower() in ("true", "false"):
        return value.strip().lower() == "true"
    if isinstance(value, str | float) and (found := number(value)) == found:
        return int(found) if found.is_integer() else found
    with contextlib.suppress(ValueError):
        return parse_cell(value, name)
    return value


def _without_nulls(turn: dict[str, Any]) -> dict[str, Any]:
    """Parquet gives every message the fields of all."""
    return {name: one for name, one in turn.items() if one is not None or name == "content"}
