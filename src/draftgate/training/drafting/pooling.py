"""Fit how far `auto` believes each of its sources, from what they said and what came true."""

import heapq
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from draftgate.drafters.auto import FLOOR, Auto, Merged
from draftgate.drafters.pooling import (
    ADDED,
    AS_GIVEN,
    MOST_POWER,
    Calibration,
    Scale,
    odds_scale,
    pool,
)
from draftgate.drafters.shapes import ShapedDrafter
from draftgate.drafters.source import Candidates, Path, pass_hooks

_PRIOR_NATS = 30.0  # Times the squared logarithm of each weight and power: a firm prior.
_MOST_LOG_WEIGHT = 8.0
_ROWS = 2  # So many of a node's candidates usually get a row.


@dataclass(frozen=True, slots=True)
class Example:
    opinions: Sequence[Candidates]  # One for each source.
    truth: int


class Listener(ShapedDrafter):
    """Drafts as the drafter with the most sources does, and notes what all their sources say.

    So one request serves them all. It takes one request at a time.
    """

    name, floor = "calibration", FLOOR

    def __init__(self, drafters: Mapping[str, Auto]) -> None:
        super().__init__("tree")
        self._drafters = dict(sorted(drafters.items(), key=lambda item: -len(item[1].parts)))
        self.features = next((one.features for one in drafters.values() if one.features), None)
        self._notes: _Notes | None = None

    def source(self, prompt: Sequence[int]) -> "_Notes":
        self._notes = _Notes({name: one.source(prompt) for name, one in self._drafters.items()})
        return self._notes

    def examples(self, text: Sequence[int]) -> dict[str, list[Example]]:
        """For each drafter, the nodes that `text`, the last prompt and output, went through."""
        found: dict[str, list[Example]] = {name: [] for name in self._drafters}
        notes, self._notes = self._notes, None  # A request may end before it drafts.
        for name, length, path, opinions in notes.said if notes else ():
            end = length + len(path)
            if end < len(text) and tuple(text[length:end]) == path:
                found[name].append(Example(opinions, text[end]))
        return found


class _Notes:
    def __init__(self, sources: dict[str, Merged]) -> None:
        self._sources, self._length = sources, 0
        self.wave = max(source.wave for source in sources.values())
        self.said: list[tuple[str, int, Path, Sequence[Candidates]]] = []
        pass_hooks(self, list(sources.values()))

    def advance(self, history: Sequence[int]) -> None:
        self._length = len(history)
        for source in self._sources.values():
            source.advance(history)

    def expand(self, paths: Sequence[Path]) -> list[Candidates]:
        answers = {name: list(source.opinions(paths)) for name, source in self._sources.items()}
        for name, answer in answers.items():
            self.said += [(name, self._length, *pair) for pair in zip(paths, answer, strict=True)]
        leading = next(iter(answers.values()))
        return [pool(opinions, [AS_GIVEN] * len(opinions), AS_GIVEN) for opinions in leading]


def fit(examples: Sequence[Example], sources: Sequence[str]) -> Calibration:
    """The likeliest scales, with the shipped ones as their prior."""
    rows, owners, is_truth = list[list[float]](), list[int](), list[bool]()
    for at, example in enumerate(examples):
        scaled = [(one, odds_scale(one)) for one in example.opinions]
        for token in {token for one in example.opinions for token in one if one[token] > 0}:
            rows.append([one.get(token, 0.0) * scale for one, scale in scaled])
            owners.append(at)
            is_truth.append(token == example.truth)
    logs = torch.zeros(len(sources) + 1, 2, dtype=torch.float64, requires_grad=True)
    if rows:
        odds = torch.tensor(rows, dtype=torch.float64)
        _minimise(logs, odds, torch.tensor(owners), torch.tensor(is_truth))
    scales = _bounded(logs.detach()).exp().tolist()
    fitted = {
        name: (round(weight, 4), round(power, 4))
        for name, (weight, power) in zip([*sources, "pooled"], scales, strict=True)
    }
    if sources[-1] == "learned" and examples:
        fitted[ADDED] = _added(examples, [fitted[name] for name in sources], fitted["pooled"]), 1.0
    return fitted


def _added(examples: Sequence[Example], scales: Sequence[Scale], pooled: Scale) -> float:
    """How much likelier the last source makes a node's rows, over the others' doubt.

    It goes by the calibrated chances and not by what came true, which would take many examples.
    """
    gained = doubt = 0.0
    for example in examples:
        both, free = (
            pool(example.opinions, scales, pooled),
            pool(example.opinions[:-1], scales[:-1], pooled),
        )
        better, plain = (heapq.nlargest(_ROWS, one, one.__getitem__) for one in (both, free))
        gained += sum(map(both.__getitem__, better)) - sum(map(both.__getitem__, plain))
        doubt += 1 - max(free.values(), default=0.0)
    return max(round(gained / doubt, 4), 1e-4)


def log_loss(examples: Sequence[Example], sources: Sequence[str], scales: Calibration) -> float:
    """Mean nats. A token that no source named counts as "none of these"."""
    own, total = [scales.get(name, AS_GIVEN) for name in sources], 0.0
    for example in examples:
        chances = pool(example.opinions, own, scales.get("pooled", AS_GIVEN))
        total -= math.log(max(chances.get(example.truth, 1 - sum(chances.values())), 1e-12))
    return total / max(len(examples), 1)


def _bounded(logs: torch.Tensor) -> torch.Tensor:
    most = logs.new_tensor([_MOST_LOG_WEIGHT, math.log(MOST_POWER) / 2])
    return logs.clamp(-most, most)


@torch.enable_grad()
def _minimise(
    logs: torch.Tensor, odds: torch.Tensor, owners: torch.Tensor, is_truth: torch.Tensor
) -> None:
    """`odds` is [candidates, sources], and `owners` gives each candidate's example."""
    named = odds > 0
    log_odds = odds.where(named, 1.0).log()
    optimiser = torch.optim.LBFGS([logs], max_iter=60, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        log_weights, log_powers = _bounded(logs).unbind(1)
        each = log_weights[:-1] + log_powers[:-1].exp() * log_odds
        summed = each.masked_fill(~named, -math.inf).logsumexp(1)
        pooled = log_weights[-1] + log_powers[-1].exp() * summed
        totals = odds.new_zeros(int(owners[-1]) + 1).index_add(0, owners, pooled.exp())
        nats = totals.log1p().sum() - pooled[is_truth].sum() + _PRIOR_NATS * logs.square().sum()
        nats.backward()
        return nats

    optimiser.step(loss)
