"""The logs of what runs the model."""

import re

from draftgate.workloads.fields import Record
from draftgate.workloads.gateways.recovered import Recovered, object_of, unpacked
from draftgate.workloads.requests import Route
from draftgate.workloads.routes import BEDROCK
from draftgate.workloads.withheld import (
    NO_BODY,
    NO_CALL,
    NO_TEXT,
    SHORTENED,
    TWICE,
    WithheldError,
)


def bedrock(record: Record) -> Recovered:
    if re.search(
        "embed|rerank|image|canvas|stability", model := str(record.peek("model_id") or "")
    ):
        raise WithheldError(NO_TEXT)
    if not (body := object_of(record.peek("input.input_body_json"))):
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


def sagemaker(record: Record) -> Recovered:
    if not (body := object_of(unpacked(record.peek("capture_data.endpoint_input.data")))):
        raise WithheldError(NO_BODY, "Capture the endpoint's input, as JSON.")
    return Recovered(
        body=body,
        id=record.peek("event_metadata.event_id"),
        time=record.peek("event_metadata.inference_time"),
        answer=unpacked(record.peek("capture_data.endpoint_output.data")),
    )


_SGLANG_CUT = re.compile(r".{1024}\.\.\..{1024}", re.DOTALL)  # As level 2 leaves a long text.


def sglang(record: Record) -> Recovered | None:
    if (event := record.peek("event")) == "request.received.openai":  # The next has its tokens.
        raise WithheldError(TWICE)
    if event not in ("request.received", "request.finished"):
        return None
    given = object_of(record.peek("obj"))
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
