"""What drafts for a server, as its flags say. The name of a file says nothing."""

import itertools
import json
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


class Drafting(Enum):
    EAGLE = auto()
    OTHER_MODEL = auto()
    NO_MODEL = auto()  # Or none that its flags show.


def drafting_of(command: str) -> Drafting:
    values = list(_values(command))
    named = ",".join(value for flag, value in values if flag in _METHODS)
    methods = set(named.lower().split(",")) - {""}
    if methods & _EAGLE:
        return Drafting.EAGLE
    models = {value for flag, value in values if flag in _MODELS} - {"ngram", "[ngram]"}
    if models or not all(method.startswith(_WITHOUT_A_MODEL) for method in methods):
        return Drafting.OTHER_MODEL
    return Drafting.NO_MODEL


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
