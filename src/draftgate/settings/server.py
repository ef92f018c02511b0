"""The server that a study measures in place of our own engine."""

import shlex
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from draftgate.settings.base import Count, Natural, Positive, Section, Text
from draftgate.settings.baseline import Name
from draftgate.settings.secrets import withhold

ORDINARY = "ordinary"
YOURS = "your_command"  # The arm of a user whose ordinary command speculates.
DIALECTS = {
    "llama.cpp": "draftgate.backends.servers.llama_cpp.LlamaCpp",
    "vllm": "draftgate.backends.servers.vllm.Vllm",
    "sglang": "draftgate.backends.servers.sglang.Sglang",
    "openai": "draftgate.backends.servers.openai.OpenAI",
}
_OPERATORS = {"|", "||", "&", "&&", ";", ">", ">>", "<", "2>", "2>&1", "&>"}


def _one_line(command: object) -> object:
    if isinstance(command, list):
        return shlex.join(map(str, command))
    return command.replace("\\\n", " ").strip() if isinstance(command, str) else command


def _without_a_shell(command: str) -> str:
    if operators := _OPERATORS.intersection(shlex.split(command)):
        raise ValueError(f"no shell runs it, so {min(operators)} cannot work; use a script")
    return withhold(command)


def _base_url(url: str) -> str:
    parts = urlsplit(url := url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("must start with http:// or https://, and name a host")
    try:
        _ = parts.port
    except ValueError:
        raise ValueError("has no valid port; in a password, write / as %2F") from None
    if parts.query or parts.fragment:
        raise ValueError(
            "must not have ? or #; a key belongs in the variable of server.api_key_env"
        )
    return withhold(url.rstrip("/").removesuffix("/v1"))


Words = Annotated[Text, BeforeValidator(_one_line), AfterValidator(_without_a_shell)]


class Endpoint(Section):
    """One server. Its credentials are masked."""

    command: Words | None = None
    url: Annotated[Text, AfterValidator(_base_url)] | None = None
    flags: Words | None = None  # Added to its command, or else to the ordinary one.
    remembers: bool | None = None
    model: Text | None = None  # In place of `server.model`.
    fields: dict[str, Any] = Field(default={})  # Added to every request.

    @property
    def line(self) -> str:
        return " ".join(filter(None, [self.command, self.flags]))


class GateSettings(Section):
    prompts: Count
    max_new_tokens: Annotated[int, Field(ge=12)]
    noise_samples: Annotated[int, Field(ge=4)]
    noise_multiple: Annotated[float, Field(ge=1)]
    floor: Positive
    ceiling: Positive
    draws: Annotated[int, Field(ge=20)]
    alpha: Annotated[float, Field(gt=0, lt=1)]


class DialectSettings(Section):
    dialect: Text | None = None
    model: Text | None = None

    @property
    def dialect_class(self) -> str:
        return DIALECTS.get(self.dialect or "", self.dialect or "")


class ClientSettings(DialectSettings):
    """How the servers are spoken to."""

    reuse: bool = False  # They may use their prompt cache.
    max_output_tokens: Count = 8192
    fields: dict[str, Any] = Field(default={})  # One server's own.


class ConnectionSettings(Section):
    """In no key: these decide whether a job ends, and not what it finds."""

    directory: Text | None = None  # The files that a command names there count by their content.
    api_key_env: Text = "DRAFTGATE_API_KEY"
    start_timeout_s: Positive = 600.0
    timeout_s: Positive = 120.0
    retries: Annotated[Natural, Field(le=10)] = 3


class ServerSettings(DialectSettings, ConnectionSettings):
    ordinary: Endpoint
    arms: dict[Name, Endpoint | None]
    presets: list[Name] | None
    draft_model: Text | list[Text] | None
    local_tokenizer: bool
    pilot: bool = False
    together: bool | None
    block: Count | None
    max_output_tokens: Count = 8192
    warm_requests: Natural = 6
    clients: list[Count]
    gate: GateSettings

    @property
    def given_arms(self) -> dict[str, Endpoint]:
        return {name: arm for name, arm in self.arms.items() if arm is not None}

    @property
    def draft_models(self) -> list[str]:
        given = self.draft_model or []
        return [given] if isinstance(given, str) else [*dict.fromkeys(given)]

    @model_validator(mode="after")
    def _names_servers(self) -> Self:
        ordinary, known = self.ordinary, ", ".join(DIALECTS)
        if self.dialect is None:
            if ordinary != Endpoint() or self.given_arms or self.presets or self.draft_model:
                raise ValueError(f"set server.dialect to one of {known}")
            return self
        if self.dialect_class.count(".") < 1 or self.dialect.lower() in DIALECTS.keys() - {
            self.dialect
        }:
            raise ValueError(f"there is no dialect {self.dialect!r}; choose from {known}")
        if bool(ordinary.command) == bool(ordinary.url) or ordinary.flags:
            raise ValueError("set either server.ordinary.command or server.ordinary.url")
        for name, arm in self.given_arms.items():
            if name == ORDINARY:
                raise ValueError("arms.ordinary: that name belongs to server.ordinary")
            if arm.url and arm.line:
                raise ValueError(f"arms.{name} has a url, so it can have no command or flags")
            if not (arm.url or arm.line or arm.model or arm.fields):
                raise ValueError(f"arms.{name} needs a command, flags, a url, a model or fields")
            if arm.flags and not (arm.command or ordinary.command):
                raise ValueError(f"arms.{name}.flags needs a command to be added to")
        if ordinary.url and (self.presets or self.draft_model or not self.given_arms):
            raise ValueError("presets need ordinary.command; with a url, give each arm's own")
        return self
