"""A greedy search on the tune prompts: one knob at a time, its options side by side."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from draftgate.backends.protocol import Backend, Query
from draftgate.bench.records import Settings, TuningTrial
from draftgate.bench.samples import Sample
from draftgate.decoding.trace import Result
from draftgate.errors import ServerError
from draftgate.host.progress import say
from draftgate.measure.timer import time_turn

Knobs = Mapping[str, Sequence[str]]  # A search starts from each one's first option.
Choice = dict[str, str]

_WARM_UP_TOKENS, _WARM_UP_PROMPT = 8, 32


class Peer(Protocol):
    """Another engine, with this model's weights in one precision."""

    name: str
    bits: int
    build: str
    knobs: Knobs
    speculation: Knobs  # A choice that has none of these decodes without it.

    def command(self, choice: Choice) -> str:
        """How it is run, for a reader. Choices that mean the same have the same command."""

    def open(self, choice: Choice) -> contextlib.AbstractContextManager[Backend]:
        """A new instance, which has seen no request. It fails with a ServerError."""


def warm_up(backend: Backend, sample: Sample) -> None:
    backend.answer(Query(sample.tokens[:_WARM_UP_PROMPT], _WARM_UP_TOKENS))


@dataclass(slots=True)
class _Entry:
    """An option in a round. Its failure puts it out, and lets the others go on."""

    backend: Backend | None
    failure: str | None = None

    def answer(self, query: Query) -> Result:
        try:
            if self.backend and not self.failure:
                return self.backend.answer(query)
        except ServerError as error:
            self.failure = error.cause
        return Result([], "error", [], 0.0, 0.0)


class Tuning:
    def __init__(
        self, samples: Sequence[Sample], settings: Settings, trials: list[TuningTrial]
    ) -> None:
        """Each trial is added to `trials`."""
        self._samples, self._budget, self._trials = samples, settings.tokens, trials
        self._tokens = min(settings.tune_tokens, settings.tokens)

    def best_drafter(self, backends: Mapping[str, Backend]) -> str:
        entries = {name: _Entry(backend) for name, backend in backends.items()}
        return self._fastest("ours", "drafter", entries, self._tokens)

    def best_choices(self, peer: Peer) -> tuple[Choice, Choice]:
        """Without speculation, and the same with it."""
        # A plain step costs the same whatever the text, so a few of them show it.
        plain = self._search(peer, {}, peer.knobs, min(self._tokens, 2 + self._tokens // 4))
        return plain, self._search(peer, plain, peer.speculation, self._tokens)

    def _search(self, peer: Peer, given: Choice, knobs: Knobs, tokens: int) -> Choice:
        choice = given | {knob: options[0] for knob, options in knobs.items()}
        for knob, options in knobs.items():
            rivals: dict[str, Choice] = {}
            for option in options:
                rivals.setdefault(peer.command(choice | {knob: option}), choice | {knob: option})
            if len(rivals) > 1:
                choice = rivals[self._round(peer, knob, rivals, tokens)]
        return choice

    def _round(self, peer: Peer, knob: str, rivals: Mapping[str, Choice], tokens: int) -> str:
        with contextlib.ExitStack() as stack:
            entries = {}
            for command, choice in rivals.items():
                try:
                    entries[command] = _Entry(stack.enter_context(peer.open(choice)))
                except ServerError as error:  # A build need not know every option.
                    entries[command] = _Entry(None, error.cause)
                warm_up(entries[command], self._samples[0])
            return self._fastest(peer.name, knob, entries, tokens)

    def _fastest(self, search: str, knob: str, entries: Mapping[str, _Entry], tokens: int) -> str:
        """If they all fail, the first."""
        turns = [
            time_turn(entries, Query(sample.tokens, tokens), turn)
            for turn, sample in enumerate(self._samples)
        ]
        rates = {
            name: projected_tokens_per_s([calls[name].result for calls in turns], self._budget)
            for name, entry in entries.items()
            if not entry.failure
        }
        for name, entry in entries.items():
            self._trials.append(TuningTrial(search, knob, name, rates.get(name), entry.failure))
        shown = (f"{rates[name]:.1f}" if name in rates else "failed" for name in entries)
        say("tune", f"{search}, {knob}: {', '.join(shown)} tokens/s")
        return max(entries, key=lambda name: rates.get(name, 0.0))


def projected_tokens_per_s(results: Sequence[Result], budget: int) -> float:
    """As if each had run to `budget` tokens: a shortened request would overweigh its prefill."""
    prefill_ms = sum(one.prefill_ms for one in results)
    steps = sum(len(one.tokens) - 1 for one in results)
    token_ms = (sum(one.total_ms for one in results) - prefill_ms) / max(steps, 1)
    return 1e3 * budget / (prefill_ms / len(results) + (budget - 1) * token_ms)
