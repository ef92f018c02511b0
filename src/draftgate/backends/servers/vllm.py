"""vLLM. Prompts of ids go to `/v1/completions`."""

import itertools
import json
import re
import shlex
import uuid
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

from draftgate.backends.protocol import Query
from draftgate.backends.servers.answers import Progress
from draftgate.backends.servers.checkpoints import Kind
from draftgate.backends.servers.connection import Fault
from draftgate.backends.servers.server import (
    NO_PENALTIES,
    TOP,
    Description,
    RequestOptions,
    Server,
    seed_of,
    tokenize_body,
)
from draftgate.backends.servers.settings import Setting
from draftgate.drafters.server_lookups import LongestMatch
from draftgate.workloads.records import Prompt

_ANY_BATCH = 65536


def _flags(method: str, tokens: int, **others: Any) -> str:
    config = {"method": method, "num_speculative_tokens": tokens, **others}
    return f"--speculative-config {shlex.quote(json.dumps(config))}"


class Vllm(Server):
    NAME = "vLLM"
    KEY_VARIABLE = "VLLM_API_KEY"
    VARIABLES = ("VLLM_",)
    PORT = 8000
    BUILD_FILES = ("../lib/python*/*-packages/vllm*.dist-info/RECORD",)
    PRESETS: ClassVar = {
        "ngram": _flags("ngram", 4, prompt_lookup_min=2, prompt_lookup_max=4),
        "ngram_long": _flags("ngram", 8, prompt_lookup_min=4, prompt_lookup_max=8),
        "suffix": _flags("suffix", 16),
    }

    METHODS: ClassVar = {
        Kind.MODEL: "draft_model",
        **{kind: kind.name.lower() for kind in Kind if kind is not Kind.MODEL},
    }
    IDS_FIELDS: ClassVar = {"return_token_ids": True}

    @classmethod
    def lookups(cls) -> Iterator[Setting]:
        for least, most in itertools.combinations_with_replacement((1, 2, 3, 4, 6, 8), 2):
            for length in (1, 2, 3, 4, 6, 8, 12):
                flags = _flags("ngram", length, prompt_lookup_min=least, prompt_lookup_max=most)
                rule = partial(LongestMatch, least, most, length)
                yield Setting(f"ngram_{least}_{most}_{length}", "ngram", flags, length, rule)
        yield Setting("suffix", "suffix", cls.PRESETS["suffix"], 16)

    @classmethod
    def draft_flags(cls, kind: Kind, model: str | None, length: int) -> str:
        return _flags(cls.METHODS[kind], length, **({"model": model} if model else {}))

    @classmethod
    def by_batch_size(cls, flags: str, lengths: Mapping[int, int]) -> str:
        config = json.loads(shlex.split(flags)[1])
        ends = [*(size - 1 for size in [*lengths][1:]), _ANY_BATCH]
        table = [
            [size, end, length] for (size, length), end in zip(lengths.items(), ends, strict=True)
        ]
        config |= {"num_speculative_tokens": max(lengths.values())}
        return _flags(
            config.pop("method"), 0, **config, num_speculative_tokens_per_batch_size=table
        )

    @classmethod
    def forgets(cls, command: str) -> bool:
        local = "ngram|ngram_gpu|draft_model|eagle|eagle3|mtp|medusa|dflash|dspark"
        return bool(re.search(rf"method\W+({local})\b", command))

    def describe(self) -> Description:
        counters, cards = self.counters(), self.cards()
        if not (model := next((card for card in cards if card["id"] == self.model), None)):
            served = ", ".join(card["id"] for card in cards)
            raise Fault(f"does not serve {self.model}, but {served}")
        details = [model["id"], counters and len(counters.survived)]
        version = self.connection.ask("/version")["version"]
        return Description(
            version, model.get("root") or model["id"], model.get("max_model_len"), details
        )

    def tokens_of(self, prompt: Prompt) -> list[int]:
        body = {"model": self.model, **tokenize_body(prompt)}
        return list(self.connection.ask("/tokenize", body)["tokens"])

    def text_of(self, tokens: Sequence[int]) -> str:
        body = {"model": self.model, "tokens": list(tokens)}
        return str(self.connection.ask("/detokenize", body)["prompt"])

    def uncached(self) -> dict[str, Any]:
        return {"cache_salt": uuid.uuid4().hex}

    def request(self, query: Query, options: RequestOptions) -> tuple[str, dict[str, Any]]:
        return "/v1/completions", NO_PENALTIES | {
            "model": self.model,
            "prompt": list(query.prompt),
            "max_tokens": query.max_new_tokens,
            "temperature": query.sampling.temperature,
            "top_k": query.sampling.top_k or -1,
            "top_p": query.sampling.top_p or 1.0,
            "seed": seed_of(query),
            "stream": options.stream,
            "stream_options": {"include_usage": True} if options.stream else None,
            "stop": list(query.stop),
            **({} if options.cached else self.uncached()),
            "logprobs": TOP if options.scored else None,
            "return_token_ids": True,
            "return_tokens_as_token_ids": True,
        }

    def read(self, event: Any, progress: Progress) -> None:
        for choice in event["choices"]:
            progress.tokens += choice["token_ids"]
            progress.text += choice["text"]
            for best in (choice.get("logprobs") or {}).get("top_logprobs", []):
                named = (best or {}).items()
                progress.scores.append({int(k.removeprefix("token_id:")): v for k, v in named})
            if choice.get("finish_reason") == "length":
                progress.reason = "length"
            elif choice.get("finish_reason") == "stop":
                by_string = isinstance(choice.get("stop_reason"), str)
                progress.reason = "stop_string" if by_string else "eos"
        if details := (event.get("usage") or {}).get("prompt_tokens_details"):
            progress.reused_tokens = details.get("cached_tokens")
        self.read_counts(event, progress)

    def read_counts(self, event: Any, progress: Progress) -> None:
        if progress.completion and event.get("choices"):
            progress.ids += event["choices"][0].get("token_ids") or []
        if own := (event.get("metrics") or {}).get("speculative_decoding"):
            progress.drafted = own["num_draft_tokens"]
            progress.accepted = own["num_accepted_draft_tokens"]

    def running_requests(self) -> int:
        counters, _ = self.connection.persist(self.counters)
        return counters.running if counters else 0

    def draft_totals(self) -> tuple[int, int] | None:
        counters = self.counters()
        return (counters.drafted, counters.accepted) if counters else None
