"""The counts that `replay` gives for a drafter of chains, without the engine or its libraries."""

from collections.abc import Sequence
from typing import NamedTuple

from draftgate.drafters.server_lookups import Lookup
from draftgate.measure.ruling import shared_length


class Counts(NamedTuple):
    """Of one output, after its first token."""

    passes: float
    drafts: float  # The passes that verified one.
    drafted: float
    accepted: float


def counts_on(drafter: Lookup, prompt: Sequence[int], output: Sequence[int], budget: int) -> Counts:
    proposer, history, done = drafter.start(prompt), [*prompt, *output[:1]], 1
    passes = drafts = drafted = accepted = 0
    while done < len(output):
        room, right = budget - done - 1, 0
        if draft := proposer.propose(history, room) if room > 0 else []:
            right = shared_length(draft, output[done : done + len(draft)])
            drafts, drafted, accepted = drafts + 1, drafted + len(draft), accepted + right
        history += output[done : done + right + 1]
        passes, done = passes + 1, done + right + 1
    return Counts(passes, drafts, drafted, accepted)
