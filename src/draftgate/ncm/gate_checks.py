"""The single checks of PC-1. Each raises `CheckFailedError`, or says what it saw."""

import copy
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from draftgate.ncm.cache import NoCache
from draftgate.ncm.generator import Prefix, PrefixSource
from draftgate.ncm.model import Generation, NextConceptModel, level_streams, sample

# Only for comparisons between different shapes, made in float64. The cache gets no tolerance.
_ROUNDING = 1e-9


class CheckFailedError(Exception):
    pass


@dataclass(frozen=True, slots=True)
class CacheCase:
    model: NextConceptModel
    new_cache: Callable[[], PrefixSource]
    batch: int
    seed: int

    def prefix(self, variant: int = 0) -> Prefix:
        config = self.model.generator.config
        if config.prefix_vocab_size is None:
            return Prefix(self.batch)
        rng = np.random.default_rng([self.seed, variant])
        shape = (self.batch, config.prefix_length)
        return Prefix.of(torch.from_numpy(rng.integers(config.prefix_vocab_size, size=shape)))

    def tokens(self) -> Tensor:
        tokens = self.prefix().tokens
        assert tokens is not None
        return tokens

    def agreed(
        self, prefix: Prefix, model: NextConceptModel | None = None, temperature: float = 0.0
    ) -> Generation:
        """A cached generation, once it has proved bitwise equal to an uncached one."""
        model = model or self.model
        cached = model.generate(prefix, self.new_cache, temperature, self.seed)
        uncached = model.generate(prefix, NoCache, temperature, self.seed)
        _require_same_bits("logits of level", cached.code_logits, uncached.code_logits)
        _require_same_bits("codes of level", cached.codes, uncached.codes)
        _require_same_bits("decoder output", [cached.token_logits], [uncached.token_logits])
        return cached

    def in_float64(self) -> NextConceptModel:
        return copy.deepcopy(self.model).double()


def cached_logits(case: CacheCase) -> str:
    levels = len(case.agreed(case.prefix()).codes)
    return f"cached and uncached logits are bitwise equal at all {levels} levels"


def teacher_forcing(case: CacheCase) -> str:
    prefix = case.prefix()
    stepped = case.agreed(prefix, temperature=1.0)
    forced = case.model.teacher_force(prefix, stepped.codes, NoCache())
    _require_same_bits("teacher-forced logits of level", forced, stepped.code_logits)
    return "teacher-forced and per-level logits are bitwise equal"


def joint_forward(case: CacheCase) -> str:
    model, prefix = case.in_float64(), case.prefix()
    cached = case.agreed(prefix, model)
    joint = model.generate(prefix, None).code_logits + model.teacher_force(prefix, cached.codes)
    gap = _require_close("one masked sequence", joint, cached.code_logits * 2)
    return f"one masked sequence, by level and teacher-forced, is within {gap:.1e} in float64"


def random_stream(case: CacheCase) -> str:
    before = _global_random_state()
    case.agreed(case.prefix())
    sampled = case.agreed(case.prefix(), temperature=1.0)
    if _global_random_state() != before:
        raise CheckFailedError("generation drew from a global random stream")
    streams = level_streams(case.seed, len(sampled.codes))
    replayed = [sample(x, 1.0, rng) for x, rng in zip(sampled.code_logits, streams, strict=True)]
    _require_same_bits("replayed codes of level", replayed, sampled.codes)
    return "sampled codes agree, replay from one stream a level, and move no global stream"


def repeated_generation(case: CacheCase) -> str:
    prefix = case.prefix()
    first, again = case.agreed(prefix), case.agreed(prefix)
    _require_same_bits("repeated logits of level", again.code_logits, first.code_logits)
    return "a repeat gives the same bits"


def changed_model(case: CacheCase) -> str:
    model, prefix = copy.deepcopy(case.model), case.prefix()
    first = case.agreed(prefix, model)
    other = NextConceptModel(model.codec.config, model.generator.config, case.seed + 1)
    case.agreed(prefix, other)
    model.generator.prefix_embedding.weight.neg_()
    _require_moved("new weights", case.agreed(prefix, model), first)
    return "another model, and new weights in the same one, match uncached"


def changed_dtype(case: CacheCase) -> str:
    model, prefix = copy.deepcopy(case.model), case.prefix()
    for dtype in (torch.float32, torch.float64, torch.bfloat16, torch.float32):
        case.agreed(prefix, model.to(dtype))
    return "one model in float32, float64, bfloat16 and float32 again matches uncached"


def changed_prefix(case: CacheCase) -> str:
    tokens = case.tokens()
    prefix = Prefix.of(tokens)
    first = case.agreed(prefix)
    tokens[:, -1] = (tokens[:, -1] + 1) % case.model.generator.prefix_embedding.num_embeddings
    _require_moved("a new last token", case.agreed(prefix), first)
    case.agreed(case.prefix(variant=1))
    return "a prefix edited in place, and a new one, match uncached"


def batch_permutation(case: CacheCase) -> str:
    model, tokens = case.in_float64(), case.tokens()
    first = case.agreed(Prefix.of(tokens), model).code_logits
    rolled = case.agreed(Prefix.of(tokens.roll(1, 0)), model).code_logits
    _require_close("a permuted batch", rolled, [logits.roll(1, 0) for logits in first])
    return "a permuted batch matches uncached, and permutes the logits"


def blank_cells(case: CacheCase) -> str:
    model, tokens = case.in_float64(), case.tokens()
    tokens[:, -1] = 0
    plain = case.agreed(Prefix.of(tokens), model)
    mask = torch.ones_like(tokens, dtype=torch.bool)
    unmasked = case.agreed(Prefix.of(tokens, mask), model)
    _require_close("a mask that keeps every token", unmasked.code_logits, plain.code_logits)
    mask[:, -1] = False
    _require_moved("masking a token 0", case.agreed(Prefix.of(tokens, mask), model), plain)
    return "token 0 is attended to, unless a mask says otherwise"


def padding_mask(case: CacheCase) -> str:
    model, tokens = case.in_float64(), case.tokens()
    width = tokens.shape[1]
    lengths = torch.linspace(1, width, case.batch).long()
    right = torch.arange(width) < lengths[:, None]
    for mask in (right, right.flip(1)):
        case.agreed(Prefix.of(tokens, mask))
        padded = case.agreed(Prefix.of(tokens, mask), model).code_logits
        joint = model.generate(Prefix.of(tokens, mask), None).code_logits
        _require_close("one padded sequence", joint, padded)
        for row in {0, case.batch // 2, case.batch - 1}:
            alone = case.agreed(Prefix.of(tokens[row, mask[row]][None]), model).code_logits
            _require_close(f"unpadded row {row}", alone, [x[row : row + 1] for x in padded])
    return "rows padded on either side match uncached, and the same rows without padding"


def _require_same_bits(what: str, got: Sequence[Tensor], wanted: Sequence[Tensor]) -> None:
    for index, (a, b) in enumerate(zip(got, wanted, strict=True)):
        if not a.isfinite().all():
            raise CheckFailedError(f"{what} {index}: not finite")
        if not torch.equal(a.contiguous().view(torch.uint8), b.contiguous().view(torch.uint8)):
            raise CheckFailedError(f"{what} {index}: off by up to {_gap([a], [b]):.1e}")


def _require_close(what: str, got: Sequence[Tensor], wanted: Sequence[Tensor]) -> float:
    if not (gap := _gap(got, wanted)) <= _ROUNDING:
        raise CheckFailedError(f"{what} moves the logits by {gap:.1e}")
    return gap


def _require_moved(what: str, changed: Generation, first: Generation) -> None:
    if _gap(changed.code_logits, first.code_logits) <= _ROUNDING:
        raise CheckFailedError(f"{what} left the logits as they were")


def _gap(got: Sequence[Tensor], wanted: Sequence[Tensor]) -> float:
    return float(torch.stack([(a - b).abs().max() for a, b in zip(got, wanted, strict=True)]).max())


def _global_random_state() -> tuple[object, ...]:
    _, numpy_key, *numpy_rest = np.random.get_state()
    return torch.get_rng_state().tolist(), list(numpy_key), numpy_rest, random.getstate()
