"""llama-server. Prompts of ids go to its own `/completion`."""

import contextlib
import functools
import itertools
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from draftgate.backends.protocol import Query
from draftgate.backends.servers.answers import UNSEEN, Progress, Scores
from draftgate.backends.servers.checkpoints import Kind
from draftgate.backends.servers.connection import Fault
from draftgate.backends.servers.server import (
    TOP,
    Description,
    RequestOptions,
    Server,
    chat_body,
    seed_of,
)
from draftgate.backends.servers.settings import Setting
from draftgate.drafters.server_lookups import KeptMatch, LastFollower, LatestMatch
from draftgate.errors import ServerError
from draftgate.workloads.encode import plain_text
from draftgate.workloads.records import Prompt

_REASONS = {"eos": "eos", "limit": "length", "word": "stop_string"}
_NEUTRAL = {
    "samplers": ["temperature", "top_k", "top_p"],  # No penalty or other filter.
    "mirostat": 0,
    "dynatemp_range": 0.0,
    "ignore_eos": False,
    "return_tokens": True,
}
_LONGEST_CHARACTER = 4  # Bytes.
_MATCHES, _LENGTHS = (1, 2, 3, 4, 5, 6, 8, 12), (1, 2, 3, 4, 6, 7, 11, 16, 24, 48)
_SURE = (0.5, 0.8)  # A draft ends at a token to which its drafter gives less of a chance.
_SURE_LENGTH = 7


def _sized(method: str, match: int = 3, length: int = 8) -> str:
    """Its own sizes wait for a match of 12 tokens, and so hardly ever draft."""
    return f"--spec-type {method} --spec-{method}-size-n {match} --spec-{method}-size-m {length}"


def _chained(match: int, length: int, least: int = 1) -> str:
    sizes = {"match": match, "min": least, "max": length}
    return "--spec-type ngram-mod " + " ".join(
        f"--spec-ngram-mod-n-{name} {size}" for name, size in sizes.items()
    )


class LlamaCpp(Server):
    NAME = "llama.cpp"
    SEED_IS_FREE = True
    KEY_VARIABLE = "LLAMA_API_KEY"
    VARIABLES = ("LLAMA_", "GGML_")
    PORT = 8080
    BUILD_FILES = ("libllama*", "libggml*", "../lib/libllama*", "../lib/libggml*")
    PRESETS: ClassVar = {
        "ngram_simple": _sized("ngram-simple"),
        "ngram_map": _sized("ngram-map-k"),
        "ngram_map4": _sized("ngram-map-k4v"),
        "ngram_mod": _chained(8, 16, least=2),
        "ngram_cache": "--spec-type ngram-cache",
    }
    METHODS: ClassVar = {
        Kind.MODEL: "draft-simple",
        **{
            kind: f"draft-{kind.name.lower()}"
            for kind in (Kind.EAGLE3, Kind.DFLASH, Kind.DSPARK, Kind.MTP)
        },
    }
    HEAD_FILE = "head.gguf"
    LISTS_METHODS = True
    COUNTING_FLAGS = "--metrics"
    IDS_FIELDS: ClassVar = {"verbose": True, "return_tokens": True}
    STREAMS_IDS = False

    @classmethod
    def lookups(cls) -> Iterator[Setting]:
        for match, length in itertools.product(_MATCHES, _LENGTHS):
            rules: dict[str, Any] = {"ngram-mod": LastFollower}
            if length >= match:  # Or it never drafts.
                rules["ngram-simple"] = LatestMatch
            if match in (2, 3, 4, 6) and length in (3, 7, 16, 48):
                rules["ngram-map-k"] = KeptMatch
                rules["ngram-map-k4v"] = functools.partial(KeptMatch, votes=True)
            for method, rule in rules.items():
                own = _chained if rule is LastFollower else functools.partial(_sized, method)
                name = f"{method.replace('-', '_')}_{match}_{length}"
                sized = functools.partial(rule, match, length)
                yield Setting(name, method, own(match, length), length, sized)
        yield Setting("ngram_cache", "ngram-cache", cls.PRESETS["ngram_cache"], 8)

    @classmethod
    def always_drafting(cls, length: int) -> str:
        return _chained(1, length, least=length)

    @classmethod
    def draft_flags(cls, kind: Kind, model: str | None, length: int) -> str:
        named = f" -md {shlex.quote(model)}" if model else ""
        sizes = f"--spec-draft-n-max {length} --spec-draft-p-min 0"  # Older builds have 0.75.
        return f"--spec-type {cls.METHODS[kind]}{named} {sizes}"

    @classmethod
    def variants(cls, drafting: Setting, lookup: Setting | None) -> Iterator[Setting]:
        """A drafter that stops when it is unsure; and one that drafts where a lookup cannot."""
        model = drafting.flags.rpartition(" --spec-draft-n-max ")[0]
        length = max(_SURE_LENGTH, drafting.length or 0)
        sure = [
            replace(
                drafting,
                name=f"{drafting.drafter}_{length}_p{round(100 * chance)}",
                method=f"{drafting.method} with p-min",
                flags=f"{model} --spec-draft-n-max {length} --spec-draft-p-min {chance}",
                length=length,
                builds_on=(drafting,),
            )
            for chance in _SURE
        ]
        yield from sure
        if not lookup:
            return
        sizes = lookup.flags.removeprefix(f"--spec-type {lookup.method}")
        for one in (drafting, sure[0]):
            yield replace(
                one,
                name=f"{one.name}_{lookup.name}",
                method=f"{one.method} + {lookup.method}",
                builds_on=(one, lookup),
                flags=one.flags.replace("--spec-type ", f"--spec-type {lookup.method},", 1) + sizes,
            )

    @classmethod
    def settings_files(cls, environment: Mapping[str, str]) -> Iterator[Path]:
        own = environment.get("XDG_CONFIG_HOME") or Path(environment.get("HOME", ""), ".config")
        return (Path(folder, "llama.cpp", "config.ini") for folder in ("/etc", own))

    @classmethod
    def forgets(cls, command: str) -> bool:
        methods = ",".join(re.findall(r"--spec-type[ =](\S+)", command)).split(",")
        local = all(re.fullmatch(r"none|ngram-simple|draft-\S+", one) for one in methods)
        return local and "--spec-default" not in command

    def describe(self) -> Description:
        props = self.connection.ask("/props")
        defaults = props["default_generation_settings"]
        details = [defaults, *map(props.get, ("total_slots", "chat_template", "model_ftype"))]
        return Description(props["build_info"], props["model_path"], defaults["n_ctx"], details)

    def running_requests(self) -> int:
        with contextlib.suppress(Fault):  # As with --no-slots.
            return sum(bool(slot.get("is_processing")) for slot in self.connection.ask("/slots"))
        return 0

    def tokens_of(self, prompt: Prompt) -> list[int]:
        if prompt.rendered:
            return self._tokenize(plain_text(prompt), add_special=True)
        text = self.connection.ask("/apply-template", chat_body(prompt))["prompt"]
        return self._tokenize(text, add_special=True)

    def text_of(self, tokens: Sequence[int]) -> str:
        return str(self.connection.ask("/detokenize", {"tokens": list(tokens)})["content"])

    def ids_of(self, text: str) -> list[int]:
        return self._tokenize(text, add_special=False)

    def uncached(self) -> dict[str, Any]:
        return {"cache_prompt": False}

    def request(self, query: Query, options: RequestOptions) -> tuple[str, dict[str, Any]]:
        return "/completion", _NEUTRAL | {
            "prompt": list(query.prompt),
            "n_predict": query.max_new_tokens,
            "temperature": query.sampling.temperature,
            "top_k": query.sampling.top_k or 0,
            "top_p": query.sampling.top_p or 1.0,
            "seed": seed_of(query),
            "stream": options.stream,
            "stop": list(query.stop),
            "cache_prompt": options.cached,
            "n_probs": TOP if options.scored else 0,
        }

    def read(self, event: Any, progress: Progress) -> None:
        # A stream leaves out each token that ends inside a character, but counts it.
        hidden = event["tokens_predicted"] - len(progress.tokens) - len(event["tokens"])
        at_the_end = event["stop"] and progress.tokens != [] == event["tokens"]
        if not event["content"].isascii() or (at_the_end and hidden < _LONGEST_CHARACTER):
            progress.tokens += [UNSEEN] * hidden
        progress.tokens += event["tokens"]
        progress.text += event["content"]
        if event["stop"]:
            self.read_counts(event, progress)
            progress.reason = _REASONS.get(event["stop_type"])
            progress.prompt_tokens = event["tokens_evaluated"]
            progress.scores = _aligned(event["tokens"], event.get("completion_probabilities", []))

    def scores(self, prefix: Sequence[int], *, cached: bool) -> Scores:
        """A token that ends inside a character gets none, so a plain one is forced in its place.

        They are taken before the bias is added.
        """
        path, body = self.request(Query(prefix, 1), RequestOptions(cached=cached, scored=True))

        def ask() -> Scores:
            reply = self.connection.ask(path, body | {"logit_bias": [[self._letter, 1e4]]})
            return _aligned(reply["tokens"], reply.get("completion_probabilities", []))[0]

        return self.connection.persist(ask)[0]

    def continuation(self, query: Query) -> Progress:
        """Some builds refuse to start an output inside a character, so that is ended first."""
        tokens: list[int] = []
        while left := query.max_new_tokens - len(tokens):
            rest = Query([*query.prompt, *tokens], left, stop=query.stop)
            try:
                more = super().continuation(rest)
                return Progress(tokens + more.tokens, reason=more.reason)
            except ServerError:
                if len(tokens) == _LONGEST_CHARACTER:
                    raise
            scores = self.scores(rest.prompt, cached=True)
            tokens.append(max(scores, key=scores.__getitem__))
        return Progress(tokens, reason="length")

    @functools.cached_property
    def _letter(self) -> int:
        return self._tokenize("a", add_special=False)[-1]

    def _tokenize(self, text: str, *, add_special: bool) -> list[int]:
        body = {"content": text, "add_special": add_special, "parse_special": True}
        return list(self.connection.ask("/tokenize", body)["tokens"])


def _aligned(tokens: list[int], shown: list[Any]) -> list[Scores]:
    """`shown` lacks the tokens that end inside a character."""
    left, scores = shown[::-1], []
    for token in tokens:
        best = left.pop().get("top_logprobs", []) if left and left[-1]["id"] == token else []
        scores.append({one["id"]: one["logprob"] for one in best if one["logprob"] is not None})
    return scores
