"""Which prompts are timed, which tune, and which feed the n-grams. No prompt does two of these."""

import collections
import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from draftgate.bench.records import Settings
from draftgate.errors import ConfigError, InputError
from draftgate.targets.protocol import Target
from draftgate.workloads.encode import LocalEncoder
from draftgate.workloads.records import Prompt, derived_document

# Spec-Bench counts the eight categories that it took from MT-Bench as one task.
_CONVERSATION = {
    *("coding", "extraction", "humanities", "math"),
    *("reasoning", "roleplay", "stem", "writing"),
}


@dataclass(frozen=True, slots=True)
class Sample:
    category: str
    tokens: list[int]
    document: str


@dataclass(frozen=True, slots=True)
class Samples:
    timed: list[Sample]  # The categories take turns, so the first few are balanced too.
    tune: list[Sample]
    ngrams: list[Sample]
    overlong: int  # Would have been timed, but did not fit the context.


def draw(
    target: Target,
    settings: Settings,
    prompts: Sequence[Prompt],
    for_tuning: Sequence[Prompt],
    for_ngrams: Sequence[Prompt],
) -> Samples:
    deck = _Deck(target, settings)
    if settings.count:
        timed = deck.balanced(prompts, rounds=settings.count, most=settings.count)
    else:
        timed = deck.balanced(prompts, rounds=settings.per_category, most=len(prompts))
    if not timed:
        limit = target.info.context_limit
        raise InputError(f"no prompt fits the context of {limit} with {settings.tokens} new tokens")
    if len(timed) < (settings.count or 0):
        raise ConfigError(f"--count is {settings.count}, but only {len(timed)} prompts can be used")
    overlong = deck.overlong
    deck.close_documents()
    tune = deck.balanced(for_tuning, rounds=settings.tune_prompts, most=settings.tune_prompts)
    deck.close_documents()
    ngrams = deck.any(for_ngrams, settings.ngram_prompts)
    if settings.ngram_prompts and not ngrams and for_tuning is for_ngrams:
        tune, ngrams = [], tune[: settings.ngram_prompts]  # The tuning had taken the last ones.
    if settings.ngram_prompts and not ngrams:
        raise ConfigError("no prompts are left for the n-grams; lower --per-category or --count")
    return Samples(timed, tune, ngrams, overlong)


class _Deck:
    """It never deals a text twice: a server may remember its answer, and draft from that."""

    def __init__(self, target: Target, settings: Settings) -> None:
        self._settings, self._limit = settings, target.info.context_limit
        self._encoder = LocalEncoder(target.tokenizer)
        self._inputs: set[tuple[int, ...]] = set()
        self._dealt: set[str] = set()
        self._closed: set[str] = set()
        self.overlong = 0

    def close_documents(self) -> None:
        """No further prompt is dealt from the documents that have been dealt from."""
        self._closed |= self._dealt

    def any(self, prompts: Sequence[Prompt], most: int) -> list[Sample]:
        return list(itertools.islice(self._usable(self._shuffled(prompts)), most))

    def balanced(self, prompts: Sequence[Prompt], rounds: int, most: int) -> list[Sample]:
        by_category = collections.defaultdict(list)
        for prompt in self._shuffled(prompts):
            by_category[self._category(prompt)].append(prompt)
        piles = [self._usable(own) for own in by_category.values()]
        turns = (next(pile, None) for _ in range(min(rounds, len(prompts))) for pile in piles)
        return list(itertools.islice(filter(None, turns), most))

    def _shuffled(self, prompts: Sequence[Prompt]) -> list[Prompt]:
        return random.Random(self._settings.seed).sample(prompts, len(prompts))

    def _category(self, prompt: Prompt) -> str:
        merged = self._settings.spec_bench_tasks and prompt.stratum in _CONVERSATION
        return "conversation" if merged else prompt.stratum

    def _usable(self, prompts: Sequence[Prompt]) -> Iterator[Sample]:
        for prompt in prompts:
            # Another file may give the same text another document id.
            marks = {prompt.document, derived_document(prompt.messages)}
            if marks & self._closed:
                continue
            tokens = self._encoder.encode(prompt)
            if self._limit and len(tokens) + self._settings.tokens > self._limit:
                self.overlong += 1
            elif tuple(tokens) not in self._inputs:
                self._inputs.add(tuple(tokens))
                self._dealt |= marks
                yield Sample(self._category(prompt), tokens, prompt.document)
