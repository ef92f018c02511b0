"""A trained drafter against the best free one: its gain, what it would need, and when it repays."""

from dataclasses import dataclass

from draftgate.stats.acceptance import acceptance
from draftgate.stats.bootstrap import Bootstrap
from draftgate.stats.comparison import speed
from draftgate.stats.runs import Runs


@dataclass(frozen=True, slots=True)
class Candidate:
    arm: str
    base: str
    gain: float  # Whole requests.
    low: float | None
    high: float | None
    decode_gain: float | None
    tokens_per_pass: float
    prefill_share: float  # Of its time: what no acceptance can shorten.
    tokens_per_s: float
    cost_s: float  # Teacher data and training.
    other_cores: float

    @classmethod
    def of(
        cls, arm: str, base: str, cost_s: float, own: Runs, free: Runs, bootstrap: Bootstrap
    ) -> "Candidate":
        found = speed(own, free, bootstrap)
        return cls(
            arm=arm,
            base=base,
            gain=found.speedup or 0.0,
            low=found.low,
            high=found.high,
            decode_gain=found.decode_speedup,
            tokens_per_pass=acceptance(own.once().rounds).tokens_per_pass or 1.0,
            prefill_share=found.prefill_ms / found.total_ms,
            tokens_per_s=found.tokens_per_s,
            cost_s=cost_s,
            other_cores=found.other_cores,
        )

    def tokens_per_pass_for(self, gain: float) -> float | None:
        """What would give this gain at today's time a round; None if prefill alone forbids it."""
        decode_share = self.gain / gain - self.prefill_share
        if decode_share <= 0:
            return None
        return self.tokens_per_pass * (1 - self.prefill_share) / decode_share

    def tokens_to_repay(self) -> float | None:
        """Served on this machine until the time saved equals the cost; None if none is saved."""
        return self.cost_s * self.tokens_per_s / (self.gain - 1) if self.gain > 1 else None
