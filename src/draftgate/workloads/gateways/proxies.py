"""Proxies, which log a request's body."""

import re
from typing import Any

from draftgate.workloads.fields import Record
from draftgate.workloads.gateways.recovered import Recovered, cell_of, object_of, word_of
from draftgate.workloads.requests import Route, objects_in
from draftgate.workloads.turns import Body
from draftgate.workloads.withheld import (
    CACHED,
    NO_BODY,
    NO_TEXT,
    OTHER_CALL,
    WithheldError,
)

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


def litellm(record: Record) -> Recovered | None:
    call = word_of(record, "call_type")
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
    if word_of(record, "cache_hit") in ("true", "t"):
        raise WithheldError(CACHED)
    body = object_of(record.peek("proxy_server_request"))
    if not (body := object_of(body.get("body")) or body):
        if not (turns := cell_of(record.peek("messages"))):
            raise WithheldError(NO_BODY, "Set store_prompts_in_spend_logs, or export payloads.")
        body = object_of(record.peek("model_parameters")) | _as_sent_to(route, turns)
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


def helicone(record: Record) -> Recovered:
    if str(record.peek("cache_reference_id") or "").strip("0-"):
        raise WithheldError(CACHED)
    if isinstance(body := record.peek("request_body"), str) and body.startswith('{""'):
        body = body.replace('""', '"')  # Its export tool quotes a cell twice.
    if not (body := object_of(body)) or "helicone_message" in body:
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
