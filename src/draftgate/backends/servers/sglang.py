"""SGLang. Prompts of ids go to its own `/generate`."""

import re
import shlex
import uuid
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from draftgate.backends.protocol import Query
from draftgate.backends.servers.answers import Progress
from draftgate.backends.servers.checkpoints import Kind
from draftgate.backends.servers.flags import methods_in
from draftgate.backends.servers.server import (
    NO_PENALTIES,
    TOP,
    Description,
    RequestOptions,
    Server,
    seed_of,
    tokenize_body,
)
from draftgate.workloads.records import Prompt

_TELLING = ("speculative_", "dtype", "quantization", "kv_cache_dtype", "tp_size", "chat_template")


class Sglang(Server):
    NAME = "SGLang"
    VARIABLES = ("SGLANG_", "SGL_")
    PORT = 30000
    BUILD_FILES = ("../lib/python*/*-packages/sglang*.dist-info/RECORD",)
    PRESETS: ClassVar = {
        "ngram": "--speculative-algorithm NGRAM --speculative-num-draft-tokens 8",
        "ngram_wide": "--speculative-algorithm NGRAM --speculative-num-draft-tokens 16",
    }
    METHODS: ClassVar = {
        Kind.MODEL: "STANDALONE",
        Kind.MTP: "NEXTN",
        **{kind: kind.name for kind in (Kind.EAGLE, Kind.EAGLE3, Kind.DFLASH, Kind.DSPARK)},
    }

    @classmethod
    def draft_flags(cls, kind: Kind, model: str | None, length: int) -> str:
        words = ["--speculative-algorithm", cls.METHODS[kind]]
        if model:
            words += ["--speculative-draft-model-path", model]
        if kind not in (Kind.DFLASH, Kind.DSPARK):  # These draft a block in one step.
            words += ["--speculative-num-steps", str(length), "--speculative-eagle-topk", "1"]
        return shlex.join([*words, "--speculative-num-draft-tokens", str(length + 1)])

    @classmethod
    def side_effects(cls, command: str) -> Iterator[str]:
        if (methods := methods_in(command)) and "--max-running-requests" not in command:
            yield "SGLang then runs at most 48 requests at once, without --max-running-requests"
        if "ngram" in methods and "--enable-mixed-chunk" in command:
            yield "SGLang then ignores --enable-mixed-chunk"

    @classmethod
    def forgets(cls, command: str) -> bool:
        return bool(re.search(r"--speculative-algorithm[ =](STANDALONE|EAGLE3?|NEXTN)\b", command))

    def describe(self) -> Description:
        info = self.connection.ask("/server_info")
        details = {name: value for name, value in info.items() if name.startswith(_TELLING)}
        model = self.connection.ask("/model_info")
        details["weight_version"] = model.get("weight_version")
        context = self.cards()[0].get("max_model_len")
        return Description(info["version"], model["model_path"], context, details)

    def tokens_of(self, prompt: Prompt) -> list[int]:
        return list(self.connection.ask("/tokenize", tokenize_body(prompt))["tokens"])

    def text_of(self, tokens: Sequence[int]) -> str:
        body = {"tokens": list(tokens), "skip_special_tokens": False}
        return str(self.connection.ask("/detokenize", body)["text"])

    def uncached(self) -> dict[str, Any]:
        return {"extra_key": uuid.uuid4().hex}

    def worded(self, query: Query, options: RequestOptions) -> tuple[str, dict[str, Any]]:
        path, body = super().worded(query, options)
        return path, body | ({"top_k": -1} if body.get("top_k") == 0 else {})  # Its word for off.

    def request(self, query: Query, options: RequestOptions) -> tuple[str, dict[str, Any]]:
        sampling = {
            "max_new_tokens": query.max_new_tokens,
            "temperature": query.sampling.temperature,
            "top_k": query.sampling.top_k or -1,
            "top_p": query.sampling.top_p or 1.0,
            "sampling_seed": seed_of(query),
            "stop": list(query.stop) or None,
        }
        return "/generate", {
            "input_ids": list(query.prompt),
            "sampling_params": NO_PENALTIES | sampling,
            "stream": options.stream,
            **({} if options.cached else self.uncached()),
            "return_logprob": options.scored,
            "top_logprobs_num": TOP if options.scored else 0,
        }

    def read(self, event: Any, progress: Progress) -> None:
        meta, ids, text = event["meta_info"], event["output_ids"], event.get("text") or ""
        # Each event holds the whole output so far, unless the server was told to send only news.
        if len(progress.tokens) + len(ids) > meta["completion_tokens"]:
            progress.tokens, progress.text = list(ids), text
        else:
            progress.tokens, progress.text = progress.tokens + ids, progress.text + text
        if not (finish := meta["finish_reason"]):
            return
        if finish["type"] == "length":
            progress.reason = "length"
        elif finish["type"] == "stop":
            progress.reason = "stop_string" if isinstance(finish.get("matched"), str) else "eos"
        progress.prompt_tokens = meta["prompt_tokens"]
        progress.reused_tokens = meta.get("cached_tokens")
        progress.drafted = meta.get("spec_num_proposed_drafts", 0)
        progress.accepted = meta.get("spec_num_correct_drafts", 0)
        progress.server_ms = 1e3 * meta["e2e_latency"] if "e2e_latency" in meta else None
        progress.scores = [
            {token: score for score, token, _ in best or [] if score is not None}
            for best in meta.get("output_top_logprobs") or []
        ]
