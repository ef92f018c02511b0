"""Scripted drafts. They are built from the right answer: a diagnostic, never a speed result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from draftgate.decoding.draft import Draft


@dataclass(frozen=True, slots=True)
class Cue:
    """What a script knows before a round."""

    round: int
    ahead: Sequence[int]  # The tokens that are still to come.
    vocab_size: int

    def right(self, depth: int) -> int:
        return self.ahead[depth] if depth < len(self.ahead) else depth % self.vocab_size

    def wrong(self, depth: int) -> int:
        return (self.right(depth) + 1) % self.vocab_size


Script = Callable[[Cue], Draft]


def oracle(length: int) -> Script:
    return lambda cue: Draft([cue.right(depth) for depth in range(length)])


def flawed(length: int, at: int) -> Script:
    """Right but for token `at`, so that matches after a mismatch are on offer too."""
    return lambda cue: Draft([cue.wrong(d) if d == at else cue.right(d) for d in range(length)])


def fixed(tokens: Sequence[int]) -> Script:
    return lambda cue: Draft(tokens)


def runner_up(tokens: Sequence[int]) -> Script:
    """Each position's second choice: the draft that a careless verifier is likeliest to take."""
    return lambda cue: Draft([tokens[(cue.round + 1) % len(tokens)]])


def in_turn(*scripts: Script) -> Script:
    """One script a round, starting again after the last."""
    return lambda cue: scripts[cue.round % len(scripts)](cue)


def opening(first: Script, then: Script) -> Script:
    return lambda cue: then(cue) if cue.round else first(cue)


def comb(nodes: int) -> Script:
    """A wrong leaf ahead of the right token at every depth, so that every kept row must move."""

    def script(cue: Cue) -> Draft:
        tokens = [cue.right(i // 2) if i % 2 else cue.wrong(i // 2) for i in range(nodes)]
        return Draft(tokens, [i // 2 * 2 - 1 for i in range(nodes)])

    return script


def forks(right: int | None) -> Script:
    """Three branches of three tokens that differ only in their first. One at most is right."""

    def script(cue: Cue) -> Draft:
        tokens, parents, confidences = list[int](), list[int](), list[float]()
        for branch in range(3):
            other = (cue.right(0) + 1 + branch % (cue.vocab_size - 1)) % cue.vocab_size
            tokens += [cue.right(0) if branch == right else other, cue.right(1), cue.right(2)]
            parents += [-1, 3 * branch, 3 * branch + 1]
            confidences += [0.8 if branch == right else 0.1, 0.9, 0.9]
        return Draft(tokens, parents, confidences)

    return script
