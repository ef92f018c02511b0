"""Hold one finished request against what its engine saw and what the contract requires."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from draftgate.backends.protocol import Query
from draftgate.decoding.trace import Result
from draftgate.subjects.engine.audit import processed
from draftgate.subjects.engine.verifier.cases import Counts, Scripted
from draftgate.subjects.engine.verifier.probe import WatchedSession
from draftgate.subjects.engine.verifier.schedules import Player
from draftgate.targets.protocol import Target


@dataclass(frozen=True, slots=True)
class Plan:
    """What a job must do."""

    job: Scripted
    room: int  # The budget, or what the context leaves of it.
    eos_ids: Collection[int]
    output: list[int]  # If it is not cancelled.
    rounds: list[Counts]

    @property
    def tokens(self) -> list[int]:
        return self.output[: 1 + sum(counts.committed for counts in self.rounds)]

    @property
    def stop_reason(self) -> str:
        if self.tokens != self.output:
            return "cancelled"
        if self.output[-1] in self.eos_ids:
            return "eos"
        if len(self.output) < self.room:
            return "stop_string"
        return "length" if self.room == self.job.budget else "context"


def state_faults(job: Scripted, result: Result, session: WatchedSession) -> Iterator[str]:
    """The trace and the cache against each other, whatever the tokens are."""
    if session.open is not None or len(session.passes) != len(result.rounds):
        yield f"state: {len(result.rounds)} rounds were traced, {len(session.passes)} committed"
        return
    length = len(job.prompt) + 1
    for index, (traced, seen) in enumerate(zip(result.rounds, session.passes, strict=True)):
        length += traced.committed
        for name, reported, true in (
            ("committed_length", traced.committed_length, length),
            ("cached_length", traced.cached_length, length - 1),
            ("the cache's own length", seen.cached_length, length - 1),
            ("drafted", traced.drafted, seen.rows - 1),
            ("rewound", traced.rewound, seen.rows - seen.kept),
            ("batch", traced.batch, seen.batch),
            ("origin", traced.origin, Player.name if job.script else ""),
        ):
            if reported != true:
                yield f"state: after round {index}, {name} is {reported!r}, not {true!r}"
    if session.tokens != [*job.prompt, *result.tokens][:-1]:
        yield "state: the cache does not hold exactly the tokens before the pending one"


def choice_faults(
    target: Target, job: Scripted, result: Result, session: WatchedSession
) -> Iterator[str]:
    """Rounding may reorder the engine's logits, but never excuses passing over the best of them."""
    scored, tokens = dict(session.scored), result.tokens
    paths = [(*job.prompt, *tokens[:at]) for at in range(len(tokens))]
    if not all(path in scored for path in paths):
        yield "tokens: one follows a row that was never scored"
        return
    rows = processed(target, Query(job.prompt, job.budget), tokens, [scored[p] for p in paths])
    for at, scores in enumerate(rows):
        if scores[tokens[at]] < scores.max():
            yield f"tokens: position {at} is not the best in the engine's own logits"


def history_faults(player: Player, result: Result) -> Iterator[str]:
    """The drafter must have been shown the committed tokens, even after it rewrote them."""
    history = [*player.job.prompt, *result.tokens]
    lengths = [len(player.job.prompt) + 1, *(traced.committed_length for traced in result.rounds)]
    for index, (shown, length) in enumerate(zip(player.shown, lengths, strict=False)):
        if shown != history[:length]:
            yield f"state: in round {index} the drafter was not shown the committed tokens"


def round_faults(plan: Plan, result: Result, stop_strings: bool) -> Iterator[str]:
    """The counts against the plan, for as long as the tokens follow it."""
    emitted = 1
    for index, (traced, required) in enumerate(zip(result.rounds, plan.rounds, strict=False)):
        emitted += required.committed
        if _differ(result.tokens[:emitted], plan.tokens):
            return
        counts = Counts(traced.drafted, traced.accepted, traced.committed, traced.depth)
        if counts != required:
            yield f"rounds: round {index} has {counts}, not {required}"
            return
        note = plan.job.note
        if (index == 0 and note not in traced.note) or (traced.note and not note):
            yield f"rounds: the note of round {index} misstates what became of its proposal"
    # A stop string may complete on the very token that ends the budget.
    allowed = {plan.stop_reason, "stop_string"} if stop_strings else {plan.stop_reason}
    if result.tokens == plan.tokens and result.stop_reason not in allowed:
        yield f"rounds: the stop reason is {result.stop_reason}, not {plan.stop_reason}"


def _differ(first: Sequence[int], second: Sequence[int]) -> bool:
    return any(a != b for a, b in zip(first, second, strict=False))
