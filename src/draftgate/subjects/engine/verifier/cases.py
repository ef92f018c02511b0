"""A case: some requests, how they are run, and the rounds that the contract requires of them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from draftgate.decoding.draft import Draft
from draftgate.subjects.engine.verifier.scripts import Cue, Script


@dataclass(frozen=True, slots=True)
class Scripted:
    """One request."""

    prompt: Sequence[int]
    budget: int
    script: Script | None = None  # None is ordinary decoding.
    cap: int = 4
    beyond: Sequence[int] = ()  # The output if nothing ended it, for drafts that pass its end.
    verified: Script | None = None  # What the loop must verify in place of `script`'s draft,
    note: str = ""  # and the words with which its trace must say so.
    rewrites_history: bool = False
    joins_at: int = 0  # In steps of the batch.
    cancel_after: int | None = None  # In rounds.

    def cue(self, index: int, output: Sequence[int], emitted: int, vocab_size: int) -> Cue:
        return Cue(index, [*output, *self.beyond[len(output) :]][emitted:], vocab_size)


@dataclass(frozen=True, slots=True)
class Counts:
    """What one round must report."""

    drafted: int
    accepted: int
    committed: int
    depth: int


Schedule = Literal["one_by_one", "together", "interleaved", "nested", "after_closed_stream"]


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    jobs: Sequence[Scripted]  # In the order in which they start.
    settings: Mapping[str, Any] = field(default_factory=dict)  # Over the generation config.
    limits: Mapping[str, Any] = field(default_factory=dict)  # Over the target's info.
    schedule: Schedule = "one_by_one"
    every_row: bool = False  # Compare rejected rows too, at one uncached forward a leaf.
    # The case shows nothing, and is not applicable, unless the first job has such a round.
    needs: Callable[[Counts], bool] | None = None
    refusal: str = ""  # The request must be refused before any work, with this word.
    remark: str = ""
    reuses: Sequence[int] = ()  # With prompt reuse on: the tokens that each job must take over,
    reuse_bytes: int = 1 << 40  # from a store of this size.


@dataclass(frozen=True, slots=True)
class Skip:
    name: str
    reason: str


def required_rounds(
    job: Scripted, output: Sequence[int], room: int, eos_ids: Collection[int], vocab_size: int
) -> list[Counts]:
    """The rounds that must produce `output`, worked out with none of the loop's code.

    `room` is the budget, or what the context leaves of it.
    """
    rounds, emitted = list[Counts](), 1
    script = job.verified or job.script
    while emitted < len(output) and len(rounds) != job.cancel_after:
        draft = script(job.cue(len(rounds), output, emitted, vocab_size)) if script else Draft()
        paths: list[list[int]] = []
        for token, parent in zip(draft.tokens, draft.links, strict=True):
            paths.append([*(paths[parent] if parent >= 0 else ()), token])
        # The last token of the room is the target's own, and nothing follows an EOS.
        eligible = [
            path
            for path in paths
            if len(path) < room - emitted and not any(token in eos_ids for token in path[:-1])
        ][: job.cap]
        ahead = list(output[emitted:])
        accepted = max((len(path) for path in eligible if path == ahead[: len(path)]), default=0)
        depth = max(map(len, eligible), default=0)
        rounds.append(Counts(len(eligible), accepted, min(accepted + 1, len(ahead)), depth))
        emitted += rounds[-1].committed
    return rounds
