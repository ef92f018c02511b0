"""The arguments of one request, checked before any work."""

import math
import numbers
import operator
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

from draftgate.decoding.draft import AnyDrafter
from draftgate.errors import ConfigError
from draftgate.targets.protocol import Target

_MAX_DRAFT = 8


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    max_new_tokens: int = 64
    drafter: AnyDrafter | None = None  # None is ordinary decoding.
    max_draft: int = _MAX_DRAFT
    eos_token_id: int | Sequence[int] | None = None  # None: the checkpoint's. []: never stop.
    temperature: float = 0.0
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None
    stop: Sequence[str] = ()  # Strings that end the output, besides the checkpoint's own.
    lenience: float = 0.0  # Above 0 accepts more drafts, and the law is no longer the target's.

    def __post_init__(self) -> None:
        _check_integer("max_new_tokens", self.max_new_tokens, 1)
        _check_integer("max_draft", self.max_draft, 0)
        for name, value in (("top_k", self.top_k), ("seed", self.seed)):
            if value is not None:
                _check_integer(name, value, 0)
        if not isinstance(self.temperature, numbers.Real) or not 0 <= self.temperature < math.inf:
            raise ConfigError(f"temperature must be 0 or more, not {self.temperature!r}")
        top_p = self.top_p
        if top_p is not None and not (isinstance(top_p, numbers.Real) and 0 < top_p <= 1):
            raise ConfigError(f"top_p must be above 0 and at most 1, not {top_p!r}")
        if not (isinstance(self.lenience, numbers.Real) and 0 <= self.lenience < 1):
            raise ConfigError(f"lenience must be at least 0 and below 1, not {self.lenience!r}")
        if self.lenience and not self.temperature:
            raise ConfigError("lenience applies to sampling only; set a temperature above 0")
        if not isinstance(self.stop, list | tuple) or not all(
            isinstance(one, str) and one for one in self.stop
        ):
            raise ConfigError(f"stop must be a list of strings, none empty, not {self.stop!r}")
        drafter = self.drafter
        if drafter is not None and (
            isinstance(drafter, type)
            or not (hasattr(drafter, "start") or hasattr(drafter, "propose"))
        ):
            raise ConfigError(
                f"drafter must be an object with a `propose` or `start` method, not {drafter!r}; "
                "use load_drafter for a name, and FunctionDrafter for a function"
            )

    def eos_ids(self, target: Target) -> frozenset[int]:
        ids: Any = self.eos_token_id
        if ids is None:
            ids = target.generation_config.eos_token_id
        ids = ids.tolist() if hasattr(ids, "tolist") else ids
        if isinstance(ids, int):
            ids = [ids]
        found = frozenset(_integers("eos_token_id", ids or []))
        if not all(abs(one) < 2**63 for one in found):
            raise ConfigError(f"eos_token_id={max(found, key=abs)} is too large for a token id")
        return found


def default_cap(drafter: AnyDrafter | None = None) -> int:
    """The `max_draft` of a request that gives none."""
    return getattr(drafter, "measured_cap", _MAX_DRAFT)


def prompt_tokens(prompt_ids: Any, vocab_size: int) -> list[int]:
    """A list, array or tensor of ids, a batch of one or a tokenizer's output, as a new list."""
    if isinstance(prompt_ids, Mapping) and "input_ids" in prompt_ids:
        mask = prompt_ids.get("attention_mask")
        if mask is not None and _is_padded(mask):
            raise ConfigError("the prompt is padded; tokenize one prompt, without padding")
        prompt_ids = prompt_ids["input_ids"]
    ids = prompt_ids.tolist() if hasattr(prompt_ids, "tolist") else prompt_ids
    if isinstance(ids, list) and len(ids) == 1 and isinstance(ids[0], list):
        ids = ids[0]
    if isinstance(ids, bytes | bytearray | Set | Mapping):
        raise ConfigError(f"prompt_ids must be token ids in order, not {type(ids).__name__}")
    tokens = _integers("prompt_ids", ids)
    if not tokens:
        raise ConfigError("the prompt is empty")
    for token in (min(tokens), max(tokens)):
        if not 0 <= token < vocab_size:
            raise ConfigError(f"prompt token {token} is outside the vocabulary of {vocab_size}")
    return tokens


def _is_padded(mask: Any) -> bool:
    mask = mask.tolist() if hasattr(mask, "tolist") else mask
    return any(map(_is_padded, mask)) if isinstance(mask, list | tuple) else not mask


def _integers(name: str, values: Any) -> list[int]:
    try:
        return [operator.index(value) for value in values]
    except TypeError as error:
        raise ConfigError(f"{name} must be a flat sequence of integer token ids") from error


def _check_integer(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ConfigError(f"{name} must be an integer of at least {least}, not {value!r}")
