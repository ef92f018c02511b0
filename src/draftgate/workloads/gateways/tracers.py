"""Tracers, which keep their own account of a request."""

import re

from draftgate.workloads.chats import NOT_UNDERSTOOD, NoRequestError
from draftgate.workloads.fields import Record
from draftgate.workloads.gateways import spans
from draftgate.workloads.gateways.recovered import (
    LONG_ID,
    Recovered,
    answer_text,
    cell_of,
    object_of,
    word_of,
)
from draftgate.workloads.requests import objects_in
from draftgate.workloads.turns import Body
from draftgate.workloads.withheld import (
    NO_BODY,
    NO_CALL,
    NO_TEXT,
    SHORTENED,
    WithheldError,
)

_LANGFUSE_TYPES = re.compile("span|event|agent|tool|chain|retriever|evaluator|guardrail")


def langfuse(record: Record) -> Recovered | None:
    if (kind := word_of(record, "type")) == "embedding":
        raise WithheldError(NO_TEXT)
    if _LANGFUSE_TYPES.fullmatch(kind):
        raise WithheldError(NO_CALL)
    if kind != "generation":
        return None
    model = record.first(("provided_model_name", "model"))
    if "embed" in str(model).lower() or str(record.peek("name")).endswith("embedding"):
        raise WithheldError(NO_TEXT)
    if not (given := cell_of(record.peek("input"))):
        raise WithheldError(NO_BODY, "Export the observations with their input.")
    body = given if isinstance(given, dict) and "role" not in given else {"messages": given}
    if "messages" not in body and not objects_in(body.get("input")):
        raise NoRequestError(NOT_UNDERSTOOD, "its input is an application's, and has no messages.")
    beside = {"model": model, "response_format": record.peek("metadata.response_format")}
    if isinstance(turns := body.get("messages"), dict):
        body = body | {"messages": [turns]}
    # Its handler for LangChain lists the tools among the messages.
    if listed := [one for one in objects_in(turns) if _is_definition(one)]:
        own = [one for one in objects_in(turns) if not _is_definition(one)]
        body = body | {"messages": own, "tools": [one["content"] for one in listed]}
    return Recovered(
        body=beside | object_of(record.peek("model_parameters")) | body,
        retold="",
        id=record.peek("id"),
        time=record.peek("start_time"),
        conversation=record.first(("session_id", "trace_id")),
        answer=record.peek("output"),
        tokens=record.first(("usage_details.output", "usage.output", "completion_tokens")),
    )


def _is_definition(turn: Body) -> bool:
    is_tools = turn.get("role") == "tool" and not turn.get("tool_call_id")
    return is_tools and not object_of(turn.get("content")).keys().isdisjoint(
        ("function", "input_schema")
    )


def langsmith(record: Record) -> Recovered:
    if (kind := word_of(record, "run_type")) != "llm":
        raise WithheldError(NO_TEXT if kind == "embedding" else NO_CALL)
    if not (body := object_of(record.peek("inputs"))):
        raise WithheldError(NO_BODY, "Trace with the inputs shown.")
    for batch, name in (("messages", "messages"), ("prompts", "prompt")):
        if isinstance(one := body.get(batch), list) and len(one) == 1 and not objects_in(one):
            body = {key: value for key, value in body.items() if key != batch} | {name: one[0]}
    threads = tuple(f"extra.metadata.{name}_id" for name in ("thread", "session", "conversation"))
    model = record.first(("extra.invocation_params.model_name", "extra.metadata.ls_model_name"))
    return Recovered(
        body={"model": model} | object_of(record.peek("extra.invocation_params")) | body,
        retold="",
        id=record.peek("id"),
        time=record.peek("start_time"),
        conversation=record.first((*threads, "trace_id")),  # Its own `session_id` is a project.
        answer=record.peek("outputs"),
        tokens=record.peek("completion_tokens"),
    )


_OF_A_CALL = {"gen_ai.system", "gen_ai.provider.name", "gen_ai.prompt", "llm.model_name"}


def open_telemetry(record: Record) -> Recovered:
    own = spans.attributes(record)
    operation = own.get("gen_ai.operation.name") or own.get("llm.request.type")
    if operation in ("embeddings", "embedding", "rerank"):
        raise WithheldError(NO_TEXT)
    asked = {
        name.removeprefix("gen_ai.request."): one
        for name, one in own.items()
        if name.startswith("gen_ai.request.")
    }
    turns = cell_of(own.get("gen_ai.input.messages")) or spans.numbered(own, "gen_ai.prompt")
    is_call = operation or turns or asked or own.keys() & _OF_A_CALL
    if not is_call or operation not in (
        "chat",
        "generate_content",
        "text_completion",
        "completion",
        None,
    ):
        raise WithheldError(NO_CALL)
    if not turns:
        raise WithheldError(NO_BODY, "Capture each call's messages as gen_ai.input.messages.")
    if "gen_ai.input.messages" not in own and spans.lost_attributes(record, own, turns):
        raise WithheldError(SHORTENED, "Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT.")
    body = asked | {
        "n": asked.pop("choice.count", None),
        "system": cell_of(own.get("gen_ai.system_instructions")),
        "messages": turns,
        "tools": cell_of(own.get("gen_ai.tool.definitions"))
        or spans.numbered(own, "llm.request.functions"),
        "format": "json" if own.get("gen_ai.output.type") == "json" else None,
    }
    if operation in ("text_completion", "completion"):
        body = asked | {"prompt": answer_text(turns)}
    reply_id = str(own.get("gen_ai.response.id", ""))  # Two tracers may tell of one call.
    return Recovered(
        body=body,
        retold="",
        lacks_schema=body.get("format") == "json",
        id=reply_id if len(reply_id) >= LONG_ID else record.first(("span_id", "context.span_id")),
        time=record.first(("start_time_unix_nano", "start_time", "timestamp")),
        conversation=own.get("gen_ai.conversation.id")
        or record.first(("trace_id", "context.trace_id")),
        answer=own.get("gen_ai.output.messages") or own.get("gen_ai.completion.0.content"),
        tokens=own.get("gen_ai.usage.output_tokens") or own.get("gen_ai.usage.completion_tokens"),
    )
