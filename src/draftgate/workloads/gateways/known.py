"""Which source wrote a record, by the names of its fields."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from draftgate.workloads.fields import Fields, Record, field_key
from draftgate.workloads.gateways.hosts import bedrock, sagemaker, sglang
from draftgate.workloads.gateways.proxies import helicone, litellm
from draftgate.workloads.gateways.recovered import Recovered
from draftgate.workloads.gateways.tracers import langfuse, langsmith, open_telemetry


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    read: Callable[[Record], Recovered | None]  # None: it only looks like one of its own.
    marks: tuple[tuple[str, ...], ...]  # Its records have all the names of one of these groups.
    holds: tuple[str, ...] = ()  # Where its prompts are, as a user might name it.


_IN_A_SPAN = ("gen_ai.input.messages", "gen_ai.prompt.0.content")
SOURCES = (
    Source(
        "LiteLLM",
        litellm,
        (("call_type", "messages"), ("call_type", "proxy_server_request")),
        ("messages", "proxy_server_request"),
    ),
    Source("Langfuse", langfuse, (("type", "input", "start_time"),), ("input",)),
    Source("LangSmith", langsmith, (("run_type", "inputs"),), ("inputs",)),
    Source("Helicone", helicone, (("request_body", "request_created_at"),), ("request_body",)),
    Source(
        "OpenTelemetry",
        open_telemetry,
        (
            ("attributes", "span_id"),
            ("attributes", "context", "kind"),
            ("span_attributes",),
            *((one,) for one in _IN_A_SPAN),
        ),
        (*_IN_A_SPAN, *(f"attributes.{one}" for one in _IN_A_SPAN)),
    ),
    Source("Bedrock", bedrock, (("schema_type", "input"),), ("input.input_body_json",)),
    Source("SageMaker", sagemaker, (("capture_data",),), ("capture_data.endpoint_input.data",)),
    Source("SGLang", sglang, (("event", "obj"),), ("obj", "obj.text")),
)
MARKS = tuple(mark for source in SOURCES for mark in source.marks)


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
