"""What a drafter writes when nothing verifies it, and how much of a text it could write at all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from draftgate.decoding.draft import (
    AnyDrafter,
    as_draft,
    features_of,
    start,
)
from draftgate.drafters.learned.base import LearnedDrafter
from draftgate.drafters.learned.head import HeadDrafter
from draftgate.targets.protocol import Block, Target
from draftgate.training.drafting.frozen import FrozenParts
from draftgate.training.drafting.offline import histories
from draftgate.training.drafting.shards import Stream

_GRAM = 4


@dataclass(frozen=True, slots=True)
class TextQuality:
    """Read the two figures together: a text that loops has a low perplexity."""

    texts: int
    tokens: int
    perplexity: float | None  # Under the target.
    repetition: float | None  # The share of 4-grams that repeat an earlier one of their text.


@dataclass(frozen=True, slots=True)
class Coverage:
    vocab_size: int
    tokens: int
    draftable: int
    coverage: float


def text_quality(
    drafter: AnyDrafter | None,
    target: Target,
    streams: Sequence[Stream],
    parts: FrozenParts,
    *,
    tokens: int,
) -> TextQuality:
    """Each stream's prompt and first output token, continued by the drafter alone.

    `drafter=None` scores the target's own continuation. A drafter that reads features has none
    for unverified text, so its text is one draft: the head, loaded as a chain, feeds on its own
    states throughout, and an NCM writes one block.
    """
    texts, log_p = [], 0.0
    for stream in (stream for stream in streams if len(stream.outputs) > 1):
        own = stream.outputs[1 : 1 + tokens].tolist()
        if not (text := own if drafter is None else _write(drafter, stream, parts, tokens)):
            continue
        session, _ = target.prefill(stream.prompt, len(text))
        (logits,) = target.verify([(session, Block.chain([int(stream.outputs[0]), *text[:-1]]))])
        session.commit([0])
        log_p += float(logits.log_softmax(1)[range(len(text)), text].sum())
        texts.append(text)
    grams = [list(zip(*(t[at:] for at in range(_GRAM)), strict=False)) for t in texts]
    count, all_grams = sum(map(len, texts)), sum(map(len, grams))
    repetition = 1 - sum(len(set(some)) for some in grams) / all_grams if all_grams else None
    return TextQuality(len(texts), count, math.exp(-log_p / count) if count else None, repetition)


def _write(drafter: AnyDrafter, stream: Stream, parts: FrozenParts, tokens: int) -> list[int]:
    proposer = start(drafter, stream.prompt)
    ((_, history),) = histories(drafter, proposer, stream, parts, [1])
    text: list[int] = []
    while len(text) < tokens:
        draft = as_draft(proposer.propose(history + text, tokens - len(text))).best_chain()
        text += draft.tokens
        if not draft.tokens or features_of(drafter):
            break
    return text


def coverage(drafter: LearnedDrafter, streams: Sequence[Stream]) -> Coverage:
    """Output tokens in the drafter's vocabulary, which for the head includes their history's."""
    known, count, draftable = drafter.model.tokens.cpu(), 0, 0
    for stream in streams:
        found = torch.isin(stream.tokens, known)
        if isinstance(drafter, HeadDrafter):
            found |= (stream.tokens[:, None] == stream.tokens).tril(-1).any(1)
        count += len(stream.outputs)
        draftable += int(found[stream.prompt_length :].sum())
    return Coverage(int((known >= 0).sum()), count, draftable, draftable / max(1, count))
