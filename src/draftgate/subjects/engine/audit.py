"""The audit of a local engine's output: identical to the reference's, rounding, or a fault."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from draftgate.backends.framework import last_logits, reference_tokens
from draftgate.backends.protocol import Query
from draftgate.decoding.options import Options
from draftgate.decoding.processors import logits_processors, process
from draftgate.decoding.stopping import StopRule
from draftgate.measure.ruling import SAMPLED, Check, Mismatch, Ruling, shared_length
from draftgate.targets.protocol import Target


class Audit:
    """`open_reference` gives the untouched model. It is called only if that is needed.

    `limit` is the largest regret that rounding explains.
    """

    def __init__(self, target: Target, open_reference: Callable[[], Any], limit: float) -> None:
        self._target, self.reference, self._limit = target, functools.cache(open_reference), limit
        # Most arms give one prompt the same output.
        self._rows = functools.lru_cache(maxsize=2)(self._forward)
        self._generated = functools.cache(self._generate)

    def check(
        self,
        query: Query,
        tokens: list[int],
        expected: list[int] | None = None,
        source: Check = "generate",
        *,
        cut: bool = False,
    ) -> Ruling:
        """Hold `tokens` to the `expected` ones, which came from `source`, or to the reference."""
        if query.sampling.temperature:
            return SAMPLED
        if expected is None:
            if self._confirms(query, tokens):
                return Ruling("identical", check="forward")
            expected = self._generated(tuple(query.prompt), query.max_new_tokens, query.stop)
        return replace(self.judge(query, tokens, expected, cut=cut), check=source)

    def judge(
        self, query: Query, tokens: list[int], expected: list[int], *, cut: bool = False
    ) -> Ruling:
        """Every token's regret, given the tokens before it. A `cut` output was cancelled."""
        if tokens == expected:
            return Ruling("identical")
        parts = shared_length(tokens, expected)
        if parts == min(len(tokens), len(expected)):
            return _wrong_length(tokens, expected, parts)
        if strange := [at for at, token in enumerate(tokens) if not self._known(token)]:
            last = Mismatch(strange[0], None, tokens[strange[0]], None, near_tie=False)
            return Ruling.broken(last, f"position {last.position} holds no token of the vocabulary")
        divergences: list[Mismatch] = []
        end = self._end(query, tokens)
        for at, scores in enumerate(self._scores(query, tokens[:end])):
            token, rival = tokens[at], expected[at] if at == parts else int(scores.argmax())
            # Where they part, both tokens must be close to the best: either side may be wrong.
            regret = float(scores.max() - scores[[token, rival]].min())
            one = Mismatch(at, rival, token, regret, near_tie=regret <= self._limit)
            if not one.near_tie:
                rule = f"position {at} has a regret of {regret:.3g}; the limit is {self._limit:.3g}"
                return Ruling.broken(one, rule, divergences)
            if at >= parts and token != rival:
                divergences.append(one)
        if end is None and not cut:
            last = Mismatch(len(tokens), None, None, None, near_tie=False)
            return Ruling.broken(last, "the output ends where no rule ends it", divergences)
        if end is not None and end < len(tokens):
            last = Mismatch(end, None, tokens[end], None, near_tie=False)
            return Ruling.broken(last, f"the output goes on after its end at {end}", divergences)
        return Ruling("near_tie", divergences)

    def _confirms(self, query: Query, tokens: list[int]) -> bool:
        """Each token is the reference's best after those before it, and the last one alone ends."""
        if not all(map(self._known, tokens)) or self._end(query, tokens) != len(tokens):
            return False
        return [int(scores.argmax()) for scores in self._scores(query, tokens)] == tokens

    def _known(self, token: int) -> bool:
        return 0 <= token < self._target.info.vocab_size

    def _end(self, query: Query, tokens: list[int]) -> int | None:
        """After how many of `tokens` the request must end, if it must."""
        prompt, eos_ids = list(query.prompt), Options().eos_ids(self._target)
        rule = StopRule(self._target, len(prompt), query.max_new_tokens, eos_ids, query.stop)
        counts = range(1, len(tokens) + 1)
        return next((count for count in counts if rule.reason(prompt, tokens[:count])), None)

    def _scores(self, query: Query, tokens: list[int]) -> Iterator[torch.Tensor]:
        rows = self._rows((*query.prompt, *tokens[:-1]), len(tokens))
        return processed(self._target, query, tokens, [*rows])

    def _forward(self, path: tuple[int, ...], count: int) -> torch.Tensor:
        return last_logits(self.reference(), path, count)

    def _generate(self, prompt: Sequence[int], budget: int, stop: Sequence[str]) -> list[int]:
        return reference_tokens(self.reference(), self._target.tokenizer, prompt, budget, stop)


def processed(
    target: Target, query: Query, tokens: Sequence[int], rows: Sequence[torch.Tensor]
) -> Iterator[torch.Tensor]:
    """What each of `tokens` was chosen from: its row, after the checkpoint's logits processors."""
    config, eos_ids, device = target.generation_config, Options().eos_ids(target), rows[0].device
    processors = logits_processors(config, query.prompt, query.max_new_tokens, eos_ids, str(device))
    for at, row in enumerate(rows):
        yield process(processors, [*query.prompt, *tokens[:at]], row)


def _wrong_length(tokens: list[int], expected: list[int], shared: int) -> Ruling:
    wanted, got = (one[shared] if shared < len(one) else None for one in (expected, tokens))
    rule = f"the output goes on after the reference's {shared}"
    if got is None:
        rule = f"the output ends after {shared}, before the reference's does"
    return Ruling.broken(Mismatch(shared, wanted, got, None, near_tie=False), rule)
