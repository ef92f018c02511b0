"""What drafts for a server, as its flags say. The name of a file says nothing."""

import itertools
import json
import re
import shlex
from collections.abc import Iterator
from enum import Enum, auto

# Of llama-server, SGLang and vLLM. The keys of vLLM's JSON count as dotted flags.
_METHODS = {
    *("--spec-type", "LLAMA-ARG-SPEC-TYPE"),
    "--speculative-algorithm",
    *("--speculative-config.method", "-sc.method"),
}
_MODELS = {
    *("-md", "--model-draft", "--spec-draft-model", "LLAMA-ARG-MODEL-DRAFT"),
    *("-hfd", "--hf-repo-draft", "--spec-draft-hf", "LLAMA-ARG-SPEC-DRAFT-MODEL"),
    "--speculative-draft-model-path",
    *("--speculative-config.model", "-sc.model"),
}
_EAGLE = {"eagle", "eagle3", "draft-eagle3"}
_WITHOUT_A_MODEL = ("none", "ngram", "suffix")  # How such methods' names begin.
# These choose a method and its sizes. Others, as for a drafter's device, do nothing by themselves.
_SPECULATIVE = re.compile(
    r"--spec-(default|ngram-.*|synth-.*|draft-(n-m..|p-min|sampling))|--draft-p-min"
    r"|(-sc|--speculative-config)(\..*)?"
    r"|--speculative-(num-.*|eagle-topk|ngram-.*|dflash-.*|adaptive|accept-.*)"
)
_TYPED_WORD = re.compile(r"""(?:[^ \t\r\n'"\\]|\\.|'[^']*'|"(?:\\.|[^"\\])*")+""", re.DOTALL)


class Drafting(Enum):
    EAGLE = auto()
    OTHER_MODEL = auto()
    NO_MODEL = auto()  # Or none that its flags show.


def drafting_of(command: str) -> Drafting:
    methods = methods_in(command)
    if methods & _EAGLE:
        return Drafting.EAGLE
    if draft_models(command) or not all(method.startswith(_WITHOUT_A_MODEL) for method in methods):
        return Drafting.OTHER_MODEL
    return Drafting.NO_MODEL


def draft_models(command: str) -> list[str]:
    models = [value for flag, value in _values(command) if flag in _MODELS]
    return [model for model in models if model not in ("ngram", "[ngram]")]


def methods_in(command: str) -> set[str]:
    values = list(_values(command))
    named = ",".join(value for flag, value in values if flag in _METHODS).lower().split(",")
    return {*named, *("ngram-mod" for flag, _ in values if flag == "--spec-default")} - {""}


def without_speculation(command: str) -> str:
    """The other words keep their quotes, by which credentials are found."""
    methods = methods_in(command)
    if methods == {"none"} or not (methods or draft_models(command)):
        return command
    kept, takes_value = [], False
    for typed in _TYPED_WORD.findall(command):
        (word,) = shlex.split(typed)
        flag, joined, _ = word.replace("_", "-").partition("=")
        if flag in _METHODS | _MODELS or _SPECULATIVE.fullmatch(flag):
            takes_value = not joined
            continue
        if not takes_value or re.match(r"--?[a-z]", word):
            kept.append(typed)
        takes_value = False
    return " ".join(kept)


def _values(command: str) -> Iterator[tuple[str, str]]:
    """Each word as if it were a flag, with its value."""
    for word, following in itertools.pairwise([*shlex.split(command), ""]):
        flag, joined, value = word.partition("=")
        flag, value = flag.replace("_", "-"), value if joined else following
        yield flag, value
        try:
            yield from ((f"{flag}.{key}", str(item)) for key, item in json.loads(value).items())
        except (ValueError, AttributeError):
            continue
