"""What must hold of a reply whatever its text is, and so after a rounding difference too."""

import contextlib
import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from jsonschema import Draft202012Validator, validators
from jsonschema.exceptions import UnknownType
from referencing import Registry
from referencing.exceptions import Unresolvable

from draftgate.backends.servers.replies import LENGTH, STOP, Completion
from draftgate.workloads.requests import BUDGETS, FORCED_CALL, SCHEMA, LoggedRequest
from draftgate.workloads.text import unspaced

_FINISHES = (STOP, LENGTH, "tool_calls", None)
_KEEPS_STOPS = ("include_stop_str_in_output", "no_stop_trim", "echo")
# Every server that enforces a schema enforces these. Many pass over `minimum` or `pattern`.
_ENFORCED = ("type", "required", "enum", "const", "additionalProperties")
BUDGET = "budget"
_NOT_JSON = "json"
_LOST_LETTERS = 8


def promises_of(request: LoggedRequest) -> dict[str, str]:
    """Those that a server may ignore, each with the route and field that ask for it."""
    budget = next((name for name in BUDGETS if request.budget and request.body.get(name)), None)
    choice = request.body.get("tool_choice")
    forced = FORCED_CALL in request.features and choice not in ("none", {"type": "none"})
    fields = {
        BUDGET: budget,
        SCHEMA: request.schema_field,
        FORCED_CALL: forced and f"tool_choice {'named' if isinstance(choice, dict) else choice}",
    }
    return {promise: f"{request.route} {field}" for promise, field in fields.items() if field}


def broken_promises(
    request: LoggedRequest, reply: Completion, keeps: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Each with a sentence. `keeps` has the values of `promises_of` that the server enforces."""
    made = {promise for promise, asked in promises_of(request).items() if asked in keeps}
    budget = (request.budget or 0) * request.choices
    if BUDGET in made and (reply.output_tokens or 0) > budget:
        yield BUDGET, f"it gave {reply.output_tokens} tokens for a budget of {budget}"
    if reply.output_tokens is not None and len(reply.choices) != request.choices:
        yield "n", f"it gave {len(reply.choices)} choices for an n of {request.choices}"
    stops = () if any(map(request.body.get, _KEEPS_STOPS)) else request.stops
    for choice in reply.choices.values():
        if any(stop in choice.content for stop in stops):
            yield "stop", "its text runs past the stop string"
        if choice.finish not in _FINISHES:
            yield "finish", "it ended for a reason other than a stop, a call or the budget"
        if FORCED_CALL in made and choice.finish not in (LENGTH, None) and not stops:
            if not choice.calls:
                yield FORCED_CALL, "it made no call, though one was required"
            # Some servers end a call that the budget cut short as they do a whole one.
            elif reply.output_tokens != budget and any(
                _failures(one.arguments or "{}", {}) for one in choice.calls.values()
            ):
                yield FORCED_CALL, "the arguments of its call are not JSON"
    failed = _failures_of_answer(request, reply) if SCHEMA in made else None
    if failed and failed.intersection([_NOT_JSON, *_ENFORCED]):
        yield (
            SCHEMA,
            "its answer is not JSON" if _NOT_JSON in failed else "its JSON breaks the schema",
        )


def json_valid(request: LoggedRequest, reply: Completion) -> bool | None:
    """None if none was asked for, or the budget cut it short."""
    failed = _failures_of_answer(request, reply)
    return None if failed is None else not failed


def calls_valid(request: LoggedRequest, reply: Completion) -> bool | None:
    """None if it ended no call."""
    ended = (one for one in reply.choices.values() if one.finish not in (LENGTH, None))
    calls, tools = [call for choice in ended for call in choice.calls.values()], request.tools
    if not calls:
        return None
    return all(
        call.name in tools and not _failures(call.arguments or "{}", tools[call.name])
        for call in calls
    )


def lost_in_stream(streamed: Completion, whole: Completion, *, tied: bool) -> bool:
    """Both counted the same tokens, and the stream is the whole reply with parts left out.

    If the stream is known to have `tied`, a few letters may be no more than a shorter token.
    That does not excuse arguments that no longer parse.
    """
    in_stream, in_whole = (
        [bool(_failures(call.arguments or "{}", {})) for call in one.first.calls.values()]
        for one in (streamed, whole)
    )
    tied &= sum(in_stream) <= sum(in_whole)
    shown, full = (unspaced(one.text) for one in (streamed, whole))
    letters = iter(full)
    return (
        streamed.output_tokens == whole.output_tokens
        and len(full) - len(shown) >= (_LOST_LETTERS if tied else 1)
        and all(letter in letters for letter in shown)
    )


def _failures_of_answer(request: LoggedRequest, reply: Completion) -> set[str] | None:
    ended = [one for one in reply.choices.values() if one.finish == STOP and not one.calls]
    if (schema := request.schema) is None or not ended or request.stops:
        return None
    return {failure for choice in ended for failure in _failures(choice.content, schema)}


def _failures(text: str, schema: Any) -> set[str]:
    """The keywords that it breaks. A schema that cannot be read asks only for JSON."""
    try:
        value = json.loads(text, strict=False)  # Grammars let a line feed into a string.
    except (ValueError, RecursionError):
        return {_NOT_JSON}
    try:
        kind = validators.validator_for(schema, Draft202012Validator)
        lenient = validators.extend(kind, {"pattern": _pattern})
        # With an empty registry, a reference to a URL is never fetched.
        return {*map(_keyword, lenient(schema, registry=Registry()).iter_errors(value))}
    except (UnknownType, Unresolvable, re.error, TypeError, AttributeError, RecursionError):
        return set()


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[Any]:
    with contextlib.suppress(re.error):  # Python lacks some of JavaScript's classes.
        yield from Draft202012Validator.VALIDATORS["pattern"](validator, pattern, value, schema)


def _keyword(error: Any) -> str:
    """A choice of schemas is broken as surely as the least surely broken of them."""
    branches = {one.relative_schema_path[0] for one in error.context}
    sure = {one.relative_schema_path[0] for one in error.context if _keyword(one) in _ENFORCED}
    return "type" if branches and sure == branches else str(error.validator)
