"""From a request to the token ids that the target reads."""

import contextlib
import functools
import inspect
import json
from collections.abc import Sequence
from datetime import date
from typing import Any, Literal, Protocol

from jinja2 import TemplateError

from draftgate.workloads.chats import REJECTED, NoRequestError
from draftgate.workloads.records import Messages, Prompt

DEFAULT_DATE = date(2026, 1, 1)
# The framework hands a template only plain data, so its clock is replaced from inside.
_FROZEN_CLOCK = (
    "{% macro strftime_now(format) %}{% set now = namespace(text=format) %}"
    "{% for code, value in frozen_date.items() %}{% set now.text = now.text.replace(code, value) %}"
    "{% endfor %}{{ now.text }}{% endmacro %}\n"
)
_DATE_CODES = [f"%{flag}{one}" for flag in ("", *"-_") for one in "aAbBcdDeFGHIjmMpSTuUVwWxXyYzZ"]
_REJECTIONS = (TemplateError, TypeError, ValueError, AttributeError)


class Encoder(Protocol):
    """A tokenizer with its template, or a server that has them."""

    def encode(self, prompt: Prompt) -> list[int]:
        """Raises NoRequestError if the template rejects it."""

    def decode(self, tokens: Sequence[int]) -> str:
        """With the special tokens. Empty if it cannot tell."""


class LocalEncoder:
    def __init__(self, tokenizer: Any, today: date = DEFAULT_DATE) -> None:
        self._tokenizer = tokenizer
        self._date = {"%%": "\0", **{code: today.strftime(code) for code in _DATE_CODES}, "\0": "%"}
        # A template's argument by one of these names would steer the framework instead.
        own = inspect.signature(tokenizer.apply_chat_template).parameters.keys()
        self._reserved = {*own, "messages", "frozen_date"} - {"documents"}

    def encode(self, prompt: Prompt) -> list[int]:
        """The ids of `apply_chat_template`, with its generation prompt.

        A rendered prompt, or the texts in sequence where there is no template, is tokenized as it
        is, and gets the tokenizer's BOS unless it has one.
        """
        tokenizer, bos = self._tokenizer, self._tokenizer.bos_token_id
        if tokenizer.chat_template and not prompt.rendered:
            return list(self._chat(prompt))
        ids = tokenizer.encode(plain_text(prompt))
        return list(ids[1:] if ids[:2] == [bos, bos] else ids)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens)))

    def _chat(self, prompt: Prompt) -> tuple[int, ...]:
        arguments = prompt.template_arguments or {}
        if taken := arguments.keys() & self._reserved:
            raise NoRequestError(REJECTED, f"{min(taken)!r} cannot be a template's argument.")
        messages = prompt.messages
        if self._content == "parts" or (prompt.parts and self._content == "either"):
            messages = prompt.messages_in_parts(every=self._content == "parts")
        for form in (messages, _as_servers_pass_them(messages)):
            try:
                return self._render(form, tools=prompt.tools, **arguments)
            except _REJECTIONS as error:
                cause = error
        roles = ", ".join(message["role"] for message in messages)
        raise NoRequestError(  # Quoted, so that it stays private wherever this is repeated.
            REJECTED,
            f"The model's chat template rejects a prompt with the roles {roles}: {str(cause)!r}",
        )

    def _render(self, messages: Messages, **arguments: Any) -> tuple[int, ...]:
        template = self._tokenizer.get_chat_template(tools=arguments.get("tools"))
        if "strftime_now" in template:
            arguments |= {"chat_template": _FROZEN_CLOCK + template, "frozen_date": self._date}
        arguments |= {"return_dict": False, "add_generation_prompt": True}
        return tuple(self._tokenizer.apply_chat_template(messages, **arguments))

    @functools.cached_property
    def _content(self) -> Literal["text", "parts", "either"]:
        """What the template takes as a message's content. Servers convert it to that."""

        def shown(content: Any) -> tuple[int, ...] | None:
            with contextlib.suppress(*_REJECTIONS):
                return self._render([{"role": "user", "content": content}])
            return None

        texts = [shown(text) for text in "a1"]
        parts = [shown([{"type": "text", "text": text}]) for text in "a1"]
        if texts == parts:
            return "either"
        return "parts" if texts[0] == texts[1] and parts[0] != parts[1] else "text"


def plain_text(prompt: Prompt) -> str:
    return "\n\n".join(message["content"] or "" for message in prompt.messages)


def _as_servers_pass_them(messages: Messages) -> Messages:
    """No content is null, and a call's arguments are an object."""

    def call(logged: Any) -> Any:
        try:
            function = logged["function"]
            return logged | {
                "function": function | {"arguments": json.loads(function["arguments"])}
            }
        except (KeyError, TypeError, ValueError):
            return logged

    return [
        one
        | {"content": one["content"] or ""}
        | ({"tool_calls": [*map(call, one["tool_calls"])]} if "tool_calls" in one else {})
        for one in messages
    ]
