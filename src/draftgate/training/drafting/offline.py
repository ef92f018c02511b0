"""Acceptance on recorded streams, for any drafter that does not need the target's logits.

A position is the number of output tokens committed when a round begins, so the first is 1.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import cast

from draftgate.decoding.draft import (
    AnyDrafter,
    FeatureReader,
    as_draft,
    clip,
    drafter_name,
    features_of,
    observes,
    start,
)
from draftgate.decoding.trace import Result
from draftgate.errors import ConfigError
from draftgate.training.drafting.frozen import FrozenParts
from draftgate.training.drafting.shards import Stream


@dataclass(frozen=True, slots=True)
class OfflineRound:
    stream: int
    position: int
    drafted: int
    depth: int
    accepted: int


def offline_rounds(
    drafter: AnyDrafter,
    streams: Sequence[Stream],
    parts: FrozenParts,
    *,
    max_draft: int,
    positions: Sequence[Sequence[int]] | None = None,
    max_new_tokens: int | None = None,
    eos_ids: Collection[int] = (),
) -> list[OfflineRound]:
    """A round at every position of each stream, or at its rising `positions`.

    To equal live rounds, give the live `max_new_tokens` and `eos_ids`: both clip a draft.
    """
    if positions is not None and len(positions) != len(streams):
        raise ConfigError(f"there are {len(streams)} streams, and positions for {len(positions)}")
    rounds = []
    for number, stream in enumerate(streams):
        outputs = stream.outputs.tolist()
        proposer = start(drafter, stream.prompt)
        if observes(proposer):
            raise ConfigError(f"{drafter_name(drafter)} reads the target's logits; measure it live")
        wanted = range(1, len(outputs)) if positions is None else positions[number]
        for position, history in histories(drafter, proposer, stream, parts, wanted):
            deepest = max_draft if max_new_tokens is None else max_new_tokens - position - 1
            limit = min(max_draft, deepest)
            draft = as_draft(proposer.propose(history, limit) if limit > 0 else None)
            draft = clip(draft, most=max_draft, deepest=deepest, ends=eos_ids)
            truth, right = outputs[position:], {-1: 0}  # The depth of each node that came true.
            for node, (token, parent) in enumerate(zip(draft.tokens, draft.links, strict=True)):
                if parent in right and truth[right[parent] : right[parent] + 1] == [token]:
                    right[node] = right[parent] + 1
            counts = len(draft.tokens), max(draft.block(0).depths()), max(right.values())
            rounds.append(OfflineRound(number, position, *counts))
    return rounds


def histories(
    drafter: AnyDrafter,
    reader: object,
    stream: Stream,
    parts: FrozenParts,
    positions: Sequence[int],
) -> Iterator[tuple[int, list[int]]]:
    """The history at each position, once `reader` has read the features that the loop gives."""
    kind, tokens = features_of(drafter), stream.tokens.tolist()
    features, read, last = parts.features(stream, kind) if kind else None, 0, 0
    for position in positions:
        if not last < position < len(stream.outputs):
            raise ConfigError(f"positions must rise from 1 to at most {len(stream.outputs) - 1}")
        length = stream.prompt_length + position
        if features is not None:
            cast(FeatureReader, reader).read(features[read : length - 1])
        read, last = length - 1, position
        yield position, tokens[:length]


def live_positions(result: Result) -> list[int]:
    """Where each round of a live request began."""
    positions = [1]
    for round_ in result.rounds:
        positions.append(positions[-1] + round_.committed)
    return positions[:-1]


def spread_positions(streams: Sequence[Stream], most: int) -> list[range]:
    """About `most` positions in all, evenly spaced."""
    stride = max(1, sum(len(stream.outputs) - 1 for stream in streams) // most)
    return [range(1 + n % stride, len(s.outputs), stride) for n, s in enumerate(streams)]
