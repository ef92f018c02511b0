"""One agent's request, as each gateway, tracer and API writes it."""

import base64
import json

from support.requests import user

RULE, ASK, FOUND, SAID = "You time the ferries.", "When is the next to Öland?", "14:05", "Soon."
SHAPE = {"type": "object", "properties": {"port": {"type": "string"}}}
TOOL = {"name": "sailings", "description": "List them."}
TOOLS = [{"type": "function", "function": TOOL | {"parameters": SHAPE}}]
PORT = {"port": "Kalmar"}
CALL = {"name": "sailings", "arguments": json.dumps(PORT)}
MESSAGES = [
    {"role": "system", "content": RULE},
    user(ASK),
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "f1", "type": "function", "function": CALL}],
    },
    {"role": "tool", "content": FOUND, "tool_call_id": "f1"},
]
ASKED = {"temperature": 0.3, "max_tokens": 90}
BODY = {"model": "tide", "messages": MESSAGES, "tools": TOOLS, **ASKED}
REPLY = {"choices": [{"message": {"role": "assistant", "content": SAID}}]}
TIME, SECONDS = "2026-05-04T08:00:00Z", 1777881600

RESPONSES = {
    **{"model": "tide", "instructions": RULE, "temperature": 0.3, "max_output_tokens": 90},
    "tools": [{"type": "function", **TOOL, "parameters": SHAPE}],
    "input": [
        user([{"type": "input_text", "text": ASK}]),
        {"type": "function_call", "call_id": "f1", "id": "item-7", **CALL},
        {"type": "function_call_output", "call_id": "f1", "output": FOUND},
    ],
}
ANTHROPIC = {
    **{"model": "tide", "system": RULE, **ASKED, "tools": [TOOL | {"input_schema": SHAPE}]},
    "messages": [
        user(ASK),
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "f1", "name": "sailings", "input": PORT}],
        },
        user(
            [
                {
                    "type": "tool_result",
                    "tool_use_id": "f1",
                    "content": [{"type": "text", "text": FOUND}],
                }
            ]
        ),
    ],
}
OLLAMA = {
    **{"model": "tide", "tools": TOOLS, "options": {"temperature": 0.3, "num_predict": 90}},
    "messages": [
        *MESSAGES[:2],
        {"role": "assistant", "tool_calls": [{"id": "f1", "function": CALL | {"arguments": PORT}}]},
        MESSAGES[3],
    ],
}
CONVERSE = {
    "system": [{"text": RULE}, {"cachePoint": {"type": "default"}}],
    "inferenceConfig": {"temperature": 0.3, "maxTokens": 90},
    "toolConfig": {"tools": [{"toolSpec": TOOL | {"inputSchema": {"json": SHAPE}}}]},
    "messages": [
        user([{"text": ASK}]),
        {
            "role": "assistant",
            "content": [{"toolUse": {"toolUseId": "f1", "name": "sailings", "input": PORT}}],
        },
        user([{"toolResult": {"toolUseId": "f1", "content": [{"text": FOUND}]}}]),
    ],
}


def chained(kind, content, **more):
    path = ["langchain", "schema", "messages", f"{kind}Message"]
    return {"lc": 1, "type": "constructor", "id": path, "kwargs": {"content": content, **more}}


LANGCHAIN = [
    chained("System", RULE),
    chained("Human", ASK),
    chained(
        "AI", "", tool_calls=[{"name": "sailings", "args": PORT, "id": "f1", "type": "tool_call"}]
    ),
    chained("Tool", FOUND, tool_call_id="f1"),
]
SPAN = {
    **{
        "gen_ai.operation.name": "chat",
        "gen_ai.conversation.id": "talk",
        "gen_ai.request.model": "tide",
    },
    **{f"gen_ai.request.{name}": one for name, one in ASKED.items()},
    "gen_ai.system_instructions": json.dumps([{"type": "text", "content": RULE}]),
    "gen_ai.tool.definitions": json.dumps(RESPONSES["tools"]),
    "gen_ai.input.messages": json.dumps(
        [
            {"role": "user", "parts": [{"type": "text", "content": ASK}]},
            {"role": "assistant", "parts": [{"type": "tool_call", "id": "f1", **CALL}]},
            {
                "role": "tool",
                "parts": [{"type": "tool_call_response", "id": "f1", "response": FOUND}],
            },
        ]
    ),
    "gen_ai.output.messages": json.dumps(
        [{"role": "assistant", "parts": [{"type": "text", "content": SAID}]}]
    ),
}
OLDER_SPAN = {
    **{name: one for name, one in SPAN.items() if ".request." in name or "conversation" in name},
    **{
        f"gen_ai.prompt.{at}.{k}": v
        for at, one in enumerate(MESSAGES)
        for k, v in one.items()
        if k != "tool_calls"
    },
    **{f"gen_ai.prompt.2.tool_calls.0.{name}": one for name, one in (CALL | {"id": "f1"}).items()},
    **{f"llm.request.functions.0.{name}": one for name, one in TOOL.items()},
    "llm.request.functions.0.parameters": json.dumps(SHAPE),
    "gen_ai.completion.0.content": SAID,
}


def packed(value):
    return base64.b64encode(json.dumps(value).encode()).decode()


def litellm(**fields):
    around = {"id": "r1", "call_type": "acompletion", "startTime": SECONDS, "model": "tide"}
    return around | {"session_id": "talk", "response": REPLY, "cache_hit": None} | fields


def langfuse(given, **fields):
    around = {"id": "r1", "type": "GENERATION", "startTime": TIME, "sessionId": "talk"}
    around |= {"model": "tide", "modelParameters": {"temperature": "0.3", "max_tokens": 90}}
    return (
        around
        | {"input": json.dumps(given), "output": json.dumps(REPLY["choices"][0]["message"])}
        | fields
    )


def span(attributes):
    return {"span_id": "r1", "start_time": TIME, "attributes": attributes}


def batch(attributes):
    kinds = {str: "stringValue", int: "intValue", float: "doubleValue"}
    listed = [
        {"key": name, "value": {kinds[type(one)]: str(one) if type(one) is int else one}}
        for name, one in attributes.items()
    ]
    spans = [{"spanId": "r1", "startTimeUnixNano": f"{SECONDS}000000000", "attributes": listed}]
    return {"resourceSpans": [{"resource": {}, "scopeSpans": [{"scope": {}, "spans": spans}]}]}


def bedrock(body, operation):
    output = {"outputBodyJson": {"output": {"message": {"content": [{"text": SAID}]}}}}
    around = {
        "schemaType": "ModelInvocationLog",
        "requestId": "r1",
        "timestamp": TIME,
        "modelId": "tide",
    }
    return around | {"operation": operation, "input": {"inputBodyJson": body}, "output": output}


def sglang(event, second, text=ASK, **more):
    given = {
        "text": text,
        "sampling_params": {"temperature": 0.3, "max_new_tokens": 90, "stop": None},
    }
    return {
        "timestamp": f"2026-05-04T08:00:0{second}",
        "event": f"request.{event}",
        "rid": "r1",
        "obj": given,
        **more,
    }


ADDED = {"metadata": {"user_api_key": "sk-9"}, "litellm_call_id": "c", "api_base": "http://x"}
# The record, its source, and the field that a user might name.
LOGS = {
    "payload": (
        litellm(messages=MESSAGES, model_parameters=ASKED | {"tools": TOOLS}),
        "LiteLLM",
        "messages",
    ),
    "spend": (
        litellm(messages={}, proxy_server_request=BODY | ADDED),
        "LiteLLM",
        "proxy_server_request.messages",
    ),
    "langfuse": (langfuse({"messages": MESSAGES, "tools": TOOLS}), "Langfuse", "input"),
    "langfuse of LangChain": (
        langfuse([*MESSAGES, {"role": "tool", "content": TOOLS[0]}]),
        "Langfuse",
        "input.messages",
    ),
    "langsmith": (
        {"id": "r1", "run_type": "llm", "start_time": TIME, "inputs": {"messages": [LANGCHAIN]}}
        | {"outputs": {"generations": [[{"text": SAID}]]}, "session_id": "a project"}
        | {
            "extra": {
                "invocation_params": {"model": "tide", "tools": TOOLS, **ASKED},
                "metadata": {"thread_id": "talk"},
            }
        },
        "LangSmith",
        "inputs.messages",
    ),
    "helicone": (
        {
            "request_id": "r1",
            "request_created_at": TIME,
            "request_body": BODY,
            "response_body": REPLY,
        }
        | {
            "request_properties": {"Helicone-Session-Id": "talk"},
            "target_url": "http://h/v1/chat/completions",
        },
        "Helicone",
        "request_body",
    ),
    "span": (span(SPAN), "OpenTelemetry", "attributes.gen_ai.input.messages"),
    "older span": (span(OLDER_SPAN), "OpenTelemetry", None),
    "batch of spans": (batch(SPAN), "OpenTelemetry", None),
    "converse": (bedrock(CONVERSE, "ConverseStream"), "Bedrock", "input.inputBodyJson.messages"),
    "sagemaker": (
        {
            "captureData": {
                "endpointInput": {"data": packed(BODY)},
                "endpointOutput": {"data": packed(REPLY)},
            }
        }
        | {"eventMetadata": {"eventId": "r1", "inferenceTime": TIME}},
        "SageMaker",
        "captureData.endpointInput.data",
    ),
}
