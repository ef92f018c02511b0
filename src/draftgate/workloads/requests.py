"""A request as its client sent it: the route, and the body."""

import copy
import json
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Self


class Route(StrEnum):
    CHAT = "/v1/chat/completions"
    COMPLETIONS = "/v1/completions"
    RESPONSES = "/v1/responses"
    MESSAGES = "/v1/messages"


SCHEMA, TOOLS, FORCED_CALL, PENALTIES = "a JSON schema", "tools", "a forced call", "penalties"
GRAMMAR, BIAS, IMAGES, STOPS = "a grammar", "logit_bias", "images or audio", "stop strings"
LOGPROBS, CHOICES, ADAPTER, OTHER = "logprobs", "n", "an adapter", "other fields"
REASONING = "reasoning"
# What each field of the servers' APIs asks for, beyond a plain answer.
FEATURES = {
    **dict.fromkeys(("response_format", "json_schema", "guided_json", "output_format"), SCHEMA),
    **dict.fromkeys(("grammar", "structured_outputs", "regex", "ebnf"), GRAMMAR),
    **dict.fromkeys(("guided_regex", "guided_choice", "guided_grammar"), GRAMMAR),
    **dict.fromkeys(("tools", "functions"), TOOLS),
    **dict.fromkeys(("tool_choice", "function_call"), FORCED_CALL),
    **dict.fromkeys(("frequency_penalty", "presence_penalty", "dry_multiplier"), PENALTIES),
    **dict.fromkeys(("repetition_penalty", "repeat_penalty"), PENALTIES),
    **dict.fromkeys(("reasoning", "reasoning_effort", "thinking"), REASONING),
    **dict.fromkeys(("thinking_token_budget", "thinking_budget_tokens"), REASONING),
    **dict.fromkeys(("logprobs", "top_logprobs"), LOGPROBS),
    **dict.fromkeys(("stop", "stop_sequences"), STOPS),
    **dict.fromkeys(("lora", "lora_path"), ADAPTER),
    **{name: name for name in (BIAS, CHOICES, "min_p", "typical_p", "min_tokens", "ignore_eos")},
    **{name: name for name in ("seed", "chat_template_kwargs", "echo")},
}
BUDGETS = ("max_completion_tokens", "max_tokens", "max_output_tokens", "n_predict")
PLAIN = (
    *("model", "messages", "prompt", "input", "instructions", "system", *BUDGETS),
    *("temperature", "top_k", "top_p", "stream", "stream_options", "parallel_tool_calls"),
    *("user", "metadata", "store", "text", "output_config"),
)
# Values that ask for nothing, besides those that are empty or zero.
_NEUTRAL: dict[str, Any] = {
    **dict.fromkeys(("repetition_penalty", "repeat_penalty", CHOICES, "typical_p"), 1),
    **dict.fromkeys(("tool_choice", "function_call"), "auto"),
    "response_format": {"type": "text"},
}
_FORMATS = ("response_format", "text.format", "output_format", "output_config.format")
_JSON = ("json_schema", "json_object")
MEDIA = ("image", "image_url", "input_image", "input_audio", "audio_url", "video_url")


def asks_for(name: str, value: Any) -> bool:
    return bool(value) and value not in (_NEUTRAL.get(name), {"type": "auto"})


@dataclass(frozen=True, slots=True)
class LoggedRequest:
    """Without a `model`, it is for the server's own."""

    route: Route
    body: dict[str, Any]

    @classmethod
    def loads(cls, text: str) -> Self:
        route, body = json.loads(text)
        return cls(Route(route), body)

    def dumps(self) -> str:
        return json.dumps([self.route, self.body], default=str)

    def changed(self, **fields: Any) -> Self:
        """A field that is given as None is taken out."""
        body = self.body | fields
        return replace(self, body={k: v for k, v in body.items() if fields.get(k, k) is not None})

    def with_budget(self, tokens: int | None) -> Self:
        usual = "max_output_tokens" if self.route is Route.RESPONSES else "max_tokens"
        return self.changed(**dict.fromkeys(self.body.keys() & BUDGETS or [usual], tokens))

    def with_stops(self, stops: list[str] | None) -> Self:
        return self.changed(**{self._stop_field: stops})

    def twin(self) -> Self:
        """The same request, greedy. A server takes no `n` for that."""
        return self.changed(temperature=0, n=None)

    def continued(self, text: str, fields: dict[str, Any] | None) -> Self | None:
        """With its answer begun. `fields` make a server go on with a chat, if any do."""
        if isinstance(prompt := self.body.get("prompt"), str):
            return self.changed(prompt=prompt + text)
        turns = objects_in(self.body.get("messages"))
        if fields is None or not turns or turns[-1].get("role") == "assistant":
            return None
        return self.changed(messages=[*turns, {"role": "assistant", "content": text}], **fields)

    @property
    def is_greedy(self) -> bool:
        """Without a temperature the server decides, and most servers sample."""
        return bool(self.body.get("temperature") == 0)

    @property
    def budget(self) -> int | None:
        """Of each choice."""
        given = (self.body.get(name) for name in BUDGETS)
        return next((one for one in given if type(one) is int and one > 0), None)

    @property
    def choices(self) -> int:
        return count if type(count := self.body.get("n")) is int and count > 0 else 1

    @property
    def stops(self) -> tuple[str, ...]:
        given = self.body.get(self._stop_field)
        listed = given if isinstance(given, list) else [given]
        return tuple(one for one in listed if isinstance(one, str) and one)

    @property
    def _stop_field(self) -> str:
        return "stop_sequences" if self.route is Route.MESSAGES else "stop"

    @property
    def schema_field(self) -> str | None:
        """The dotted name of the answer's schema, or of a format that asks for any JSON."""
        formats = [name for name in _FORMATS if self._at(f"{name}.type") in _JSON]
        inner = [f"{name}.{last}" for name in formats for last in ("json_schema.schema", "schema")]
        names = ("json_schema", "guided_json", "structured_outputs.json", *inner, *formats)
        return next((name for name in names if isinstance(self._at(name), dict)), None)

    @property
    def schema(self) -> dict[str, Any] | None:
        """It is empty where any JSON will do."""
        name = self.schema_field
        return None if name is None else {} if name in _FORMATS else self._at(name)

    def with_schema(self, schema: dict[str, Any]) -> Self:
        """In the place of its own, if it has one."""
        copied = replace(self, body=copy.deepcopy(self.body))
        if own := copied.schema:
            own.clear()
            own.update(schema)
        return copied

    def asking(self, text: str) -> Self:
        """With its settings, and another conversation."""
        if self.route in (Route.COMPLETIONS, Route.RESPONSES):
            return self.changed(**{"input" if self.route is Route.RESPONSES else "prompt": text})
        return self.changed(messages=[{"role": "user", "content": text}])

    @property
    def tools(self) -> dict[str, dict[str, Any]]:
        """The schema of each one's arguments, by its name."""
        listed = objects_in(self.body.get("tools") or self.body.get("functions"))
        functions = objects_in([one.get("function") or one for one in listed])
        return {
            str(one.get("name")): one.get("parameters") or one.get("input_schema") or {}
            for one in functions
        }

    @property
    def features(self) -> list[str]:
        """In our own words, since a log's field names may be private."""
        asked = {name for name, value in self.body.items() if asks_for(name, value)}
        found = {FEATURES.get(name, OTHER) for name in asked.difference(PLAIN)}
        if self.schema is not None:
            found.add(SCHEMA)
        if "model" in self.body:
            found.add(ADAPTER)
        if any(part.get("type") in MEDIA for part in self._parts()):
            found.add(IMAGES)
        if self.route is not Route.CHAT:
            found.add(str(self.route))
        return sorted(found)

    @property
    def text(self) -> str:
        """All that the model reads, roughly as it reads it."""
        names = ("tools", "system", "instructions", "messages", "input", "prompt")
        return "\n".join(_strings([self.body.get(name) for name in names]))

    def _parts(self) -> list[dict[str, Any]]:
        turns = self.body.get("messages") or self.body.get("input") or []
        return [part for turn in objects_in(turns) for part in objects_in(turn.get("content"))]

    def _at(self, path: str) -> Any:
        found: Any = self.body
        for name in path.split("."):
            found = found.get(name) if isinstance(found, dict) else None
        return found


def objects_in(value: Any) -> list[dict[str, Any]]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def _strings(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [] if value.get("type") in MEDIA else _strings([*value.values()])
    if isinstance(value, list):
        return [text for item in value for text in _strings(item)]
    return [value] if isinstance(value, str) else []
