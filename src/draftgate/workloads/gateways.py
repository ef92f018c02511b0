"""The logs of gateways, tracers and servers. To add one, write its function and list it below.

A function gives None for a record that only looks like one of its own.
"""

import base64
import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from draftgate.workloads import spans
from draftgate.workloads.chats import NOT_UNDERSTOOD, NoRequestError
from draftgate.workloads.fields import Fields, Record, field_key
from draftgate.workloads.json_rows import opened, parse_cell
from draftgate.workloads.requests import Route, objects_in
from draftgate.workloads.routes import BEDROCK
from draftgate.workloads.turns import Body
from draftgate.workloads.withheld import (
    CACHED,
    NO_BODY,
    NO_CALL,
    NO_TEXT,
    OTHER_CALL,
    SHORTENED,
    TWICE,
    WithheldError,
    refuse_placeholders,
)


@dataclass(slots=True, kw_only=True)
class Recovered:
    body: Body
    url: str | None = None  # Without one, the body's shape gives its API.
    retold: str | None = None  # It must be translated: from this API, or "" from a tracer's words.
    id: Any = None
    time: Any = None
    conversation: Any = None
    answer: Any = None  # A reply in any API's shape.
    tokens: Any = None  # Of the answer.
    unfinished: bool = False  # A later record with its id may tell more.
    lacks_schema: bool = False  # It asked for JSON, and its tracer kept no more than that.
    withheld: WithheldError | None = None  # Why it cannot be sent, unless that record does.


_LITELLM_CALLS = {
    "completion": Route.CHAT,
    "text_completion": Route.COMPLETIONS,
    "responses": Route.RESPONSES,
    "anthropic_messages": Route.MESSAGES,
}
# What the proxy adds to a body, or takes as meant for itself.
_LITELLMS_OWN = re.compile(
    r"litellm|header|timeout|fallback|retries|secret|api_(key|base|version)|^client_side|^proxy_"
    r"|^(metadata|user|organization|cache|caching|deployment|drop_params|guardrails|tags)$"
    r"|^(allowed_model_region|enable_prompt_caching|keepalive_seconds|disable_.*)$"
)
_NO_TEXT_CALLS = re.compile("embed|rerank|image_|transcription|speech|moderation|realtime")


def _litellm(record: Record) -> Recovered | None:
    call = _word(record, "call_type")
    route = _LITELLM_CALLS.get(call) or _LITELLM_CALLS.get(call.removeprefix("a"))
    if _NO_TEXT_CALLS.search(call):
        raise WithheldError(NO_TEXT)
    # Its settings never stand among its own fields.
    if record.among(("temperature", "max_tokens", "tools")):
        return None
    if not route:
        if record.among(("proxy_server_request", "model_parameters")):
            raise WithheldError(OTHER_CALL)
        return None
    if _word(record, "cache_hit") in ("true", "t"):
        raise WithheldError(CACHED)
    body = _object(record.peek("proxy_server_request"))
    if not (body := _object(body.get("body")) or body):
        if not (turns := _cell(record.peek("messages"))):
            raise WithheldError(NO_BODY, "Set store_prompts_in_spend_logs, or export payloads.")
        body = _object(record.peek("model_parameters")) | _as_sent_to(route, turns)
    body = {name: one for name, one in body.items() if not _LITELLMS_OWN.search(name)}
    return Recovered(
        body=body | {"model": record.peek("model") or body.get("model")},
        url=route,
        id=record.first(("request_id", "id")),
        time=record.peek("start_time"),
        conversation=record.first(("session_id", "trace_id")),
        answer=record.peek("response"),
        tokens=record.peek("completion_tokens"),
    )


def _as_sent_to(route: Route, turns: Any) -> Body:
    """LiteLLM's payload has `messages` whatever the route, with any system text among them."""
    first = next(iter(objects_in(turns)), {})
    if route is Route.COMPLETIONS:
        return {
            "prompt": [one.get("content") for one in turns]
            if len(objects_in(turns)) > 1
            else first.get("content", turns)
        }
    if route is Route.MESSAGES and first.get("role") == "system":
        return {"system": first.get("content"), "messages": turns[1:]}
    return {"input" if route is Route.RESPONSES else "messages": turns}


_LANGFUSE_TYPES = re.compile("span|event|agent|tool|chain|retriever|evaluator|guardrail")


def _langfuse(record: Record) -> Recovered | None:
    if (kind := _word(record, "type")) == "embedding":
        raise WithheldError(NO_TEXT)
    if _LANGFUSE_TYPES.fullmatch(kind):
        raise WithheldError(NO_CALL)
    if kind != "generation":
        return None
    model = record.first(("provided_model_name", "model"))
    if "embed" in str(model).lower() or str(record.peek("name")).endswith("embedding"):
        raise WithheldError(NO_TEXT)
    if not (given := _cell(record.peek("input"))):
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
        body=beside | _object(record.peek("model_parameters")) | body,
        retold="",
        id=record.peek("id"),
        time=record.peek("start_time"),
        conversation=record.first(("session_id", "trace_id")),
        answer=record.peek("output"),
        tokens=record.first(("usage_details.output", "usage.output", "completion_tokens")),
    )


def _is_definition(turn: Body) -> bool:
    is_tools = turn.get("role") == "tool" and not turn.get("tool_call_id")
    return is_tools and not _object(turn.get("content")).keys().isdisjoint(
        ("function", "input_schema")
    )


def _langsmith(record: Record) -> Recovered:
    if (kind := _word(record, "run_type")) != "llm":
        raise WithheldError(NO_TEXT if kind == "embedding" else NO_CALL)
    if not (body := _object(record.peek("inputs"))):
        raise WithheldError(NO_BODY, "Trace with the inputs shown.")
    for batch, name in (("messages", "messages"), ("prompts", "prompt")):
        if isinstance(one := body.get(batch), list) and len(one) == 1 and not objects_in(one):
            body = {key: value for key, value in body.items() if key != batch} | {name: one[0]}
    threads = tuple(f"extra.metadata.{name}_id" for name in ("thread", "session", "conversation"))
    model = record.first(("extra.invocation_params.model_name", "extra.metadata.ls_model_name"))
    return Recovered(
        body={"model": model} | _object(record.peek("extra.invocation_params")) | body,
        retold="",
        id=record.peek("id"),
        time=record.peek("start_time"),
        conversation=record.first((*threads, "trace_id")),  # Its own `session_id` is a project.
        answer=record.peek("outputs"),
        tokens=record.peek("completion_tokens"),
    )


def _helicone(record: Record) -> Recovered:
    if str(record.peek("cache_reference_id") or "").strip("0-"):
        raise WithheldError(CACHED)
    if isinstance(body := record.peek("request_body"), str) and body.startswith('{""'):
        body = body.replace('""', '"')  # Its export tool quotes a cell twice.
    if not (body := _object(body)) or "helicone_message" in body:
        raise WithheldError(NO_BODY, "Export with --include-body.")
    return Recovered(
        body=body,
        url=record.first(("target_url", "request_path")),
        id=record.first(("request_id", "response_id")),
        time=record.peek("request_created_at"),
        conversation=record.peek("request_properties.helicone_session_id"),
        answer=record.peek("response_body"),
        tokens=record.peek("completion_tokens"),
    )


_OF_A_CALL = {"gen_ai.system", "gen_ai.provider.name", "gen_ai.prompt", "llm.model_name"}


def _open_telemetry(record: Record) -> Recovered:
    own = spans.attributes(record)
    operation = own.get("gen_ai.operation.name") or own.get("llm.request.type")
    if operation in ("embeddings", "embedding", "rerank"):
        raise WithheldError(NO_TEXT)
    asked = {
        name.removeprefix("gen_ai.request."): one
        for name, one in own.items()
        if name.startswith("gen_ai.request.")
    }
    turns = _cell(own.get("gen_ai.input.messages")) or spans.numbered(own, "gen_ai.prompt")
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
        "system": _cell(own.get("gen_ai.system_instructions")),
        "messages": turns,
        "tools": _cell(own.get("gen_ai.tool.definitions"))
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


def _bedrock(record: Record) -> Recovered:
    if re.search(
        "embed|rerank|image|canvas|stability", model := str(record.peek("model_id") or "")
    ):
        raise WithheldError(NO_TEXT)
    if not (body := _object(record.peek("input.input_body_json"))):
        raise WithheldError(NO_BODY, "Bedrock keeps a body of over 100 KB apart, on S3.")
    is_anthropics = "anthropic_version" in body
    is_its_own = str(record.peek("operation")).startswith("Converse") or "messages" not in body
    return Recovered(
        body={name: one for name, one in body.items() if not name.startswith("anthropic_")}
        | {"model": model},
        url=Route.MESSAGES if is_anthropics else None,
        retold=BEDROCK if is_its_own else None,
        id=record.peek("request_id"),
        time=record.peek("timestamp"),
        answer=record.peek("output.output_body_json"),
        tokens=record.peek("output.output_token_count"),
    )


def _sagemaker(record: Record) -> Recovered:
    if not (body := _object(unpacked(record.peek("capture_data.endpoint_input.data")))):
        raise WithheldError(NO_BODY, "Capture the endpoint's input, as JSON.")
    return Recovered(
        body=body,
        id=record.peek("event_metadata.event_id"),
        time=record.peek("event_metadata.inference_time"),
        answer=unpacked(record.peek("capture_data.endpoint_output.data")),
    )


_SGLANG_CUT = re.compile(r".{1024}\.\.\..{1024}", re.DOTALL)  # As level 2 leaves a long text.


def _sglang(record: Record) -> Recovered | None:
    if (event := record.peek("event")) == "request.received.openai":  # The next has its tokens.
        raise WithheldError(TWICE)
    if event not in ("request.received", "request.finished"):
        return None
    given = _object(record.peek("obj"))
    if str(record.peek("rid")).startswith("HEALTH_CHECK"):
        raise WithheldError(NO_CALL)
    if record.peek("out.embedding") is not None:
        raise WithheldError(NO_TEXT)
    text, withheld = given.get("text"), None
    if not text or given.get("image_data") or _SGLANG_CUT.fullmatch(str(text)):
        withheld = WithheldError(SHORTENED if text else NO_BODY, "Log with --log-requests-level 3.")
    return Recovered(
        body={
            "prompt": text,
            **{name: given.get(name) for name in ("sampling_params", "lora_path")},
        }
        | {
            "logprobs": (given.get("top_logprobs_num") or 1)
            if given.get("return_logprob")
            else None
        },
        withheld=withheld,
        retold="SGLang's own API",
        id=record.first(("rid", "obj.rid")),
        time=record.peek("timestamp"),
        answer=record.peek("out.text"),
        tokens=record.peek("out.meta_info.completion_tokens"),
        unfinished=event == "request.received",
    )


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    read: Callable[[Record], Recovered | None]
    marks: tuple[tuple[str, ...], ...]  # Its records have all the names of one of these groups.
    holds: tuple[str, ...] = ()  # Where its prompts are, as a user might name it.


_IN_A_SPAN = ("gen_ai.input.messages", "gen_ai.prompt.0.content")
SOURCES = (
    Source(
        "LiteLLM",
        _litellm,
        (("call_type", "messages"), ("call_type", "proxy_server_request")),
        ("messages", "proxy_server_request"),
    ),
    Source("Langfuse", _langfuse, (("type", "input", "start_time"),), ("input",)),
    Source("LangSmith", _langsmith, (("run_type", "inputs"),), ("inputs",)),
    Source("Helicone", _helicone, (("request_body", "request_created_at"),), ("request_body",)),
    Source(
        "OpenTelemetry",
        _open_telemetry,
        (
            ("attributes", "span_id"),
            ("attributes", "context", "kind"),
            ("span_attributes",),
            *((one,) for one in _IN_A_SPAN),
        ),
        (*_IN_A_SPAN, *(f"attributes.{one}" for one in _IN_A_SPAN)),
    ),
    Source("Bedrock", _bedrock, (("schema_type", "input"),), ("input.input_body_json",)),
    Source("SageMaker", _sagemaker, (("capture_data",),), ("capture_data.endpoint_input.data",)),
    Source("SGLang", _sglang, (("event", "obj"),), ("obj", "obj.text")),
)
MARKS = tuple(mark for source in SOURCES for mark in source.marks)
LONG_ID = 20  # Some servers count their replies only up to 999.


@lru_cache(maxsize=256)
def source_of(names: tuple[str, ...], fields: Fields) -> Source | None:
    """Of a record with these names. None if its prompt stands where that source has none."""
    keys = set(map(field_key, names))
    wanted = [field_key(name).removesuffix(".messages") for name in fields.names["prompt"]]
    named = wanted if "prompt" in fields.chosen else keys.intersection(wanted)
    for source in SOURCES:
        holds = {field_key(name).removesuffix(".messages") for name in source.holds}
        if holds.issuperset(named) and any(
            keys.issuperset(map(field_key, one)) for one in source.marks
        ):
            return source
    return None


def unpacked(value: Any) -> Any:
    """JSON that was logged as text, or in Base64. Any other value stays as it is."""
    if type(value) is str and value.startswith(("eyJ", "ewo", "W3s")):  # An object, or a list.
        with contextlib.suppress(ValueError):
            text = base64.b64decode(value, validate=True).decode()
            return found if (found := opened(text)) is not text else value
    return opened(value)


_ANSWERS = ("choices", "generations", "output", "message", "parts", "content", "text", "kwargs")


def answer_text(reply: Any) -> str:
    """Of a whole reply, in any API's shape."""
    if isinstance(reply, list):
        return "".join(map(answer_text, reply))
    if isinstance(reply, dict):
        found = (
            answer_text(reply.get(name))
            for name in (*_ANSWERS, "generated_text", "generation", "response")
        )
        return next(filter(None, found), "")
    return reply if isinstance(reply, str) else ""


def _word(record: Record, name: str) -> str:
    return str(record.peek(name)).strip().lower()


def _cell(value: Any) -> Any:
    """JSON that does not end was cut short by its logger."""
    if isinstance(value, str) and value.startswith(('"{', '"[')):  # It was made JSON twice.
        with contextlib.suppress(ValueError):
            value = parse_cell(value, "")
    if isinstance(value := opened(value), str):
        refuse_placeholders(value)
        if re.match(r"[\[{\s]+'|<not serializable", value):
            raise NoRequestError(NOT_UNDERSTOOD, "its input is as Python prints it, and no JSON.")
        if re.match(r'[\s"[]*\{\s*\\?"', value):
            raise WithheldError(SHORTENED, "Have the logger keep whole requests.")
        return None if value.strip() in ("null", "[]") else value
    return value


def _object(value: Any) -> Body:
    return found if isinstance(found := _cell(value), dict) else {}
