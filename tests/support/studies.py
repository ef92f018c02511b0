"""Made-up studies, put through the product's own stopping rule at its default settings.

Requests take a log-normal time, 1.4 s on average. The log speed-up varies by 0.10 between
documents, with one long tail, and by 0.08 between two timings. Those are a real server's spreads.
"""

import functools
import math
from dataclasses import dataclass, field

import numpy as np

from draftgate.settings.load import load_config
from draftgate.study.frozen_rows import PromptRow
from draftgate.study.pairs import Pairs
from draftgate.study.records import TimingJob
from draftgate.study.sample import Sample
from draftgate.study.stopping import StoppingRule

MEAN_MS, NOISE = 1400, 0.08 / math.sqrt(2)


@functools.cache
def settings(*overrides):
    config = load_config(overrides)
    return TimingJob(
        seed=config.seed,
        statistics=config.statistics,
        thresholds=config.decision.thresholds,
        chosen_by="",
        documents=config.timing.documents,
        max_minutes=config.decision.max_minutes,
        strata_minutes=config.decision.strata_minutes,
    )


def listed(**documents):
    """One prompt for each document of each stratum."""
    return [
        PromptRow(f"{name}/{at}", "test", name, f"{name}/{at}", 1, False)
        for name, count in documents.items()
        for at in range(count)
    ]


def true_ms(random, count, speedup, losers=0.0):
    """[count, (arm, ordinary)], of traffic with this speed-up. The `losers` are twice as slow."""
    ordinary = random.lognormal(math.log(MEAN_MS) - 0.79**2 / 2, 0.79, count)
    varies = np.exp(-0.05 * random.gamma(4, 1, count)) * 1.05**4  # Its mean is 1.
    winning = (1 / speedup - 2 * losers) / (1 - losers)
    slowdown = np.where(random.random(count) < losers, 2.0, winning * varies)
    return np.stack([ordinary * slowdown, ordinary], axis=1)


@dataclass
class Bench:
    """Times the sample's prompts, whose true times are `ms`."""

    sample: Sample
    ms: np.ndarray
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    stall_ms: np.ndarray | float = 0.0  # Added to first timings.
    usable: np.ndarray | None = None
    columns: dict = field(default_factory=dict)  # Of `Pairs`, for every prompt.

    def __post_init__(self):
        first, self._second = self.ms * np.exp(self.random.normal(0, NOISE, (2, *self.ms.shape)))
        count, self._timed = len(self.ms), []
        usual = {
            "tokens": np.full((count, 2), 64.0),
            "loops": np.zeros((count, 2), bool),
            **{
                name: np.zeros(count, bool)
                for name in ("resent", "endless", "sampled", "sent_before")
            },
            "other_cores": np.zeros(count),
            "blocks": np.full(count, np.nan),
        }
        self._all = Pairs(
            places=np.arange(count),
            ms=first + self.stall_ms,
            again_ms=np.full((count, 2), np.nan),
            **usual | self.columns,
        )

    def __call__(self, places, most_ms, *, again=False):
        for place in places:
            if again:
                self._all.again_ms[place] = self._second[place]
            elif most_ms > 0 and (self.usable is None or self.usable[place]):
                self._timed.append(place)
                most_ms -= self._all.ms[place].sum()
        return self._all.where(np.array(self._timed, int))

    def run(self, *overrides):
        """The rule, and the pairs that it asked for."""
        rule = StoppingRule(self.sample, settings(*overrides))
        return rule, rule.run(self, self([], 0))

    def overall(self, *overrides):
        rule, pairs = self.run(*overrides)
        return rule.overall(pairs)
