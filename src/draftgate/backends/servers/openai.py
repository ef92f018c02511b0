"""Any server with OpenAI's `/v1/chat/completions`. It shows text, and no token ids.

So a prompt stands as the code points of its request in JSON, and an output as a checksum for
each piece of text that arrived. Outputs are compared by their text.
"""

import functools
import json
import zlib
from typing import Any

from draftgate.backends.protocol import Query
from draftgate.backends.servers.connection import Fault
from draftgate.backends.servers.server import (
    TOP,
    UNSEEN,
    Description,
    Progress,
    RequestOptions,
    Server,
    cached_tokens,
    chat_body,
    seed_of,
)
from draftgate.workloads.encode import plain_text
from draftgate.workloads.records import Prompt


class OpenAI(Server):
    NAME = "an OpenAI-compatible server"
    SHOWS_IDS = False
    HEALTH = "/v1/models"

    def describe(self) -> Description:
        card: dict[str, Any] = next((one for one in self._cards if one["id"] == self._model), {})
        details = {name: card[name] for name in card.keys() - {"created", "permission"}}
        return Description("", self._model, card.get("max_model_len"), details)

    def tokens_of(self, prompt: Prompt) -> list[int]:
        body = {"prompt": plain_text(prompt)} if prompt.rendered else chat_body(prompt)
        return [*map(ord, json.dumps(body, ensure_ascii=False))]

    def request(self, query: Query, options: RequestOptions) -> tuple[str, dict[str, Any]]:
        body = {
            "model": self._model,
            **json.loads("".join(map(chr, query.prompt))),
            "max_tokens": query.max_new_tokens,
            "temperature": query.sampling.temperature,
            "top_p": query.sampling.top_p or 1.0,
            "frequency_penalty": 0.0,
            "seed": seed_of(query),
            "stream": options.stream,
        }
        if options.stream:
            body["stream_options"] = {"include_usage": True}
        if query.stop:
            body["stop"] = list(query.stop)
        if (top_k := query.sampling.top_k) is not None:  # Only a log gives one: its server took it.
            body["top_k"] = top_k
        if "prompt" in body:
            return "/v1/completions", body | ({"logprobs": TOP} if options.scored else {})
        if options.scored:
            body |= {"logprobs": True, "top_logprobs": TOP}
        return "/v1/chat/completions", body

    def read(self, event: Any, progress: Progress) -> None:
        for choice in event.get("choices") or []:
            said = choice.get("delta") or choice.get("message") or {}
            thought = said.get("reasoning_content") or said.get("reasoning") or ""
            calls = (call.get("function") or {} for call in said.get("tool_calls") or [])
            answer = (said.get("content") or choice.get("text") or "") + "".join(
                (call.get("name") or "") + (call.get("arguments") or "") for call in calls
            )
            if thought or (answer and progress.thinking):
                progress.thinking = not answer
            if text := thought + answer:
                progress.text += text
                progress.tokens.append(zlib.crc32(text.encode(errors="replace")))
            if finish := choice.get("finish_reason"):
                progress.reason = "length" if finish == "length" else "eos"
        if progress.reason and (usage := event.get("usage")):
            count = usage["completion_tokens"]
            progress.tokens = (progress.tokens + [UNSEEN] * count)[:count]
            progress.prompt_tokens = usage["prompt_tokens"]
            progress.reused_tokens = cached_tokens(usage)
        if timings := event.get("timings"):  # As llama-server adds them.
            progress.drafted = timings.get("draft_n", 0)
            progress.accepted = timings.get("draft_n_accepted", 0)

    def first_regret(self, query: Query, text: str) -> tuple[int, float | None]:
        """Where `text` first leaves this server's output, and its regret there, if shown."""

        def pieces() -> list[Any]:
            try:
                reply = self.connection.ask(*self.request(query, RequestOptions(scored=True)))
            except Fault as fault:
                if fault.status in (400, 422, 501):
                    return []
                raise
            shown = reply["choices"][0].get("logprobs") or {}
            return list(shown.get("content") or []) or [  # The second is /v1/completions' form.
                {
                    "token": token,
                    "top_logprobs": [{"token": t, "logprob": p} for t, p in top.items()],
                }
                for token, top in zip(
                    shown.get("tokens") or [], shown.get("top_logprobs") or [], strict=False
                )
            ]

        shown, offset, regrets = self.connection.persist(pieces)[0], 0, list[float]()
        for position, piece in enumerate(shown):
            scores = {one["token"]: one["logprob"] for one in piece["top_logprobs"]}
            fits = [
                max(scores.values()) - score
                for token, score in scores.items()
                if text.startswith(token, offset) and (token or offset == len(text))
                if token != piece["token"]
            ]
            if not text.startswith(piece["token"], offset) or not piece["token"]:
                # The texts may part one token after the tokens did, as "a" and "an" do.
                return position, min([*fits, *regrets], default=None)
            offset, regrets = offset + len(piece["token"]), fits
        return len(shown), 0.0 if shown and offset == len(text) else None

    @functools.cached_property
    def _cards(self) -> list[Any]:
        return list(self.connection.ask("/v1/models")["data"])

    @functools.cached_property
    def _model(self) -> str:
        if not (self.settings.model or len(self._cards) == 1):
            raise Fault(f"lists {len(self._cards)} models; choose one with server.model")
        return self.settings.model or str(self._cards[0]["id"])
