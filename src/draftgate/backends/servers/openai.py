"""Any server with OpenAI's API. It shows text, and no token ids."""

import functools
import json
from typing import Any

from draftgate.backends.servers.connection import Fault
from draftgate.backends.servers.server import Description, Server, chat_body
from draftgate.workloads.encode import plain_text
from draftgate.workloads.records import Prompt


class OpenAI(Server):
    NAME = "an OpenAI-compatible server"
    SHOWS_IDS = False
    HEALTH = "/v1/models"
    VARIABLES = ("LLAMA_", "GGML_", "VLLM_", "SGLANG_", "OLLAMA_")

    def describe(self) -> Description:
        card: dict[str, Any] = next((one for one in self.cards() if one["id"] == self.model), {})
        details = {name: card[name] for name in card.keys() - {"created", "permission"}}
        return Description("", self.model, card.get("max_model_len"), details)

    def tokens_of(self, prompt: Prompt) -> list[int]:
        """Code points, which only tell prompts apart and show what they share. None is sent."""
        body = {"prompt": plain_text(prompt)} if prompt.rendered else chat_body(prompt)
        return [*map(ord, json.dumps(body, ensure_ascii=False))]

    @functools.cached_property
    def model(self) -> str:
        if not (self.settings.model or (count := len(self.cards())) == 1):
            raise Fault(f"lists {count} models; choose one with server.model")
        return super().model
