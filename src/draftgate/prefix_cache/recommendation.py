"""PC-2, the rule: enable the cache, or keep it experimental."""

from collections.abc import Mapping
from dataclasses import dataclass

from draftgate.prefix_cache.records import Advice, AdviceCause, Recommendation

PROTOCOL_BOARDS = 3 * 2000  # Over the three difficulties.
MIN_WARMUPS, MIN_REPETITIONS = 3, 30  # The protocol's least for a timing.


@dataclass(frozen=True, slots=True)
class Observed:
    # By batch size, the low end of the speed-up's interval against the fastest uncached path.
    lows: Mapping[int, float | None]
    warmups: int
    repetitions: int
    other_cores: float
    boards: int
    solved: int
    differing: int  # Boards on which any uncached path chose another code or token.


def recommend(seen: Observed, min_speedup: float, max_contention: float) -> Recommendation:
    """Enable needs the same outputs from a model that works, and a gain beyond doubt."""
    faster = [b for b, low in sorted(seen.lows.items()) if low is not None and low >= min_speedup]
    if seen.differing:
        cause = AdviceCause.OUTPUTS_DIFFER
        reason = f"codes or tokens differ on {seen.differing:,} of {seen.boards:,} boards"
    elif not seen.solved:
        cause = AdviceCause.NOTHING_SOLVED
        reason = "the model solves no test board, so equal outputs say little about quality"
    elif not seen.lows:
        cause = AdviceCause.NOTHING_TIMED
        reason = "every batch size was skipped"
    elif seen.warmups < MIN_WARMUPS or seen.repetitions < MIN_REPETITIONS:
        cause = AdviceCause.TOO_FEW
        reason = f"a timing needs {MIN_WARMUPS} warm-ups and {MIN_REPETITIONS} repetitions"
    elif seen.other_cores > max_contention:
        cause = AdviceCause.CONTENTION
        reason = f"other work kept {seen.other_cores:.2f} cores busy during the timing"
    elif not faster:
        cause = AdviceCause.NOT_ABOVE_BAR
        reason = f"at no batch size is the whole interval at or above {min_speedup:g}x"
    else:
        reason = (
            f"equal codes and tokens on all {seen.boards:,} boards, and at least "
            f"{min_speedup:g}x faster at batch {', '.join(map(str, faster))}"
        )
        if others := sorted(seen.lows.keys() - set(faster)):
            reason += f"; not at batch {', '.join(map(str, others))}"
        if seen.boards < PROTOCOL_BOARDS:
            reason += f"; a full evaluation has {PROTOCOL_BOARDS:,} boards"
        return Recommendation(
            verdict=Advice.ENABLE, reason=reason, cause=AdviceCause.ABOVE_BAR, batches=tuple(faster)
        )
    return Recommendation(verdict=Advice.KEEP_EXPERIMENTAL, reason=reason, cause=cause)
