"""A greedy search on the tune prompts: one knob at a time, its options side by side."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Protocol

from draftgate.backends.protocol import Backend, Query
from draftgate.bench.records import Settings, Trial
from draftgate.bench.samples import Sample
from draftgate.decoding.trace import Result
from draftgate.errors import ServerError
from draftgate.experiment.timer import time_turn
from draftgate.host.progress import say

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


class Tuning:
    def __init__(self, samples: Sequence[Sample], settings: Settings, trials: list[Trial]) -> None:
        """Each trial is added to `trials`."""
        self._samples, self._budget, self._trials = samples, settings.tokens, trials
        self._tokens = min(settings.tune_tokens, settings.tokens)

    def _fastest(self, search: str, knob: str, backends: Mapping[str, Backend], tokens: int) -> str:
        results: dict[str, list[Result]] = {name: [] for name in backends}
        for turn, sample in enumerate(self._samples):
            for name, call in time_turn(backends, Query(sample.tokens, tokens), turn).items():
                results[name].append(call.result)
        rates = {name: projected_tokens_per_s(own, self._budget) for name, own in results.items()}
        self._trials += [Trial(search, knob, name, rate) for name, rate in rates.items()]
        say(
            "tune",
            f"{search}, {knob}: {', '.join(f'{one:.1f}' for one in rates.values())} a second",
        )
        return max(rates, key=rates.__getitem__)

    def best_drafter(self, backends: Mapping[str, Backend]) -> str:
        return self._fastest("ours", "drafter", backends, self._tokens)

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
        """A build need not know every option. If it takes none, the first one stays."""
        with contextlib.ExitStack() as stack:
            backends = {}
            for command, choice in rivals.items():
                try:
                    backend = stack.enter_context(peer.open(choice))
                    warm_up(backend, self._samples[0])
                    backends[command] = backend
                except ServerError as error:
                    self._trials.append(Trial(peer.name, knob, command, None, error.cause))
            return (
                self._fastest(peer.name, knob, backends, tokens) if backends else next(iter(rivals))
            )


def projected_tokens_per_s(results: Sequence[Result], budget: int) -> float:
    """As if each had run to `budget` tokens: a shortened request would overweigh its prefill."""
    prefill_ms = sum(one.prefill_ms for one in results)
    steps = sum(len(one.tokens) - 1 for one in results)
    token_ms = (sum(one.total_ms for one in results) - prefill_ms) / max(steps, 1)
    return 1e3 * budget / (prefill_ms / len(results) + (budget - 1) * token_ms)
