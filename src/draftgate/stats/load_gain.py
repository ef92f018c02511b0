"""What speculation gains at one load, and the load at which it stops paying."""

from collections.abc import Sequence

import pandas as pd
from scipy.special import bdtr

from draftgate.settings.decision import Thresholds
from draftgate.stats.credit import credited_tokens
from draftgate.stats.decision import serving_verdict
from draftgate.stats.interval import Ratio, jackknife_of_totals
from draftgate.stats.load_rows import Gain, Limit, Load
from draftgate.stats.outcomes import Cause, Serve


def load_gain(
    replays: pd.DataFrame, outcomes: pd.DataFrame, confidence: float, bars: Thresholds
) -> Gain:
    """From the rows of one load: both sides, all repeats.

    Requests that share a server are not independent, and nor are those that share a document.
    So the interval leaves out in turn each group of documents, with every schedule drawn from it.
    """
    ordered = outcomes.sort_values(["repeat", "request"], ignore_index=True)
    off, on = (ordered[ordered["speculation"] == side].reset_index() for side in (False, True))
    # A request that is turned away waits for nothing, and shortens the wait of the others.
    lost_off, lost_on = (side["status"].isin(["failed", "dropped"]) for side in (off, on))
    paired, tokens = ~(lost_off | lost_on), on["tokens"].astype(float)
    columns = (tokens, off["tokens"], on["loops"], on["identity"] == "sampled")
    tokens[paired] = credited_tokens(*(column[paired].to_numpy() for column in columns))
    pairs = pd.concat([tokens, on["completion_ms"], off["tokens"], off["completion_ms"]], axis=1)

    def gain_of(chosen: pd.DataFrame) -> Ratio:
        totals = chosen.astype(float).groupby(on["group"]).sum().to_numpy()
        if not (totals.size and totals.all()):
            return Ratio(None)
        return jackknife_of_totals(totals, confidence)

    looping, other_cores = off["loops"] | on["loops"], replays["other_cores"].max()
    found, plain = gain_of(pairs), gain_of(pairs[~looping])
    verdict, cause = serving_verdict(
        found, bars, without_loops=plain, looping_share=looping.mean(), other_cores=other_cores
    )
    if cause is Cause.TOO_FEW:
        cause = Cause.NO_TOKENS if found.value is None else Cause.ONE_GROUP
    more, fewer = (lost_on & ~lost_off).sum(), (lost_off & ~lost_on).sum()
    if more > fewer and cause is not Cause.CONTENTION:
        if bdtr(fewer, more + fewer, 0.5) < (1 - confidence) / 2:  # The sign test.
            verdict, cause = Serve.OFF, Cause.LOST_REQUESTS
        elif verdict is not Serve.OFF:
            verdict, cause = Serve.INCONCLUSIVE, Cause.MAY_LOSE_REQUESTS
    elif more < fewer and cause in (Cause.BELOW_BAR, Cause.SPANS_BAR):
        verdict, cause = Serve.INCONCLUSIVE, Cause.LOST_REQUESTS
    reason = cause.sentence(
        bar=bars.min_speedup,
        plain=plain.value,
        other_cores=other_cores,
        lost_on=lost_on.sum(),
        lost_off=lost_off.sum(),
    )
    wall_ms = replays.groupby("speculation")["wall_ms"].sum()
    throughput = found.value and float(
        tokens.sum() / wall_ms.loc[True] * wall_ms.loc[False] / off["tokens"].sum()
    )
    return Gain(found.value, found.low, found.high, throughput, verdict, reason, cause)


def limit(curve: Sequence[tuple[Load, Gain]]) -> Limit:
    """`curve` runs from the lightest load to the heaviest."""
    at = next((at for at, (_, one) in enumerate(curve) if one.verdict != Serve.ON), len(curve))
    if at == len(curve):
        heaviest, tried = curve[-1][0], "every load tried, up to " * (len(curve) > 1)
        return Limit(heaviest.level, None, f"speculation pays at {tried}{heaviest.name}")
    paying = [load.name for load, one in curve if one.verdict == Serve.ON]
    if not paying:
        lead = "speculation is never shown to pay"
    elif len(paying) == at:
        lead = f"speculation is shown to pay up to {paying[-1]}"
    else:
        lead = f"speculation is shown to pay at {', '.join(paying)}"
    last_on = max((at for at, (_, one) in enumerate(curve) if one.verdict == Serve.ON), default=0)
    stops = [(load, one) for load, one in curve[last_on:] if _gains_nothing(one)]
    load, one = (stops or curve[at:])[0]
    state = "is inconclusive" if not stops else "stops paying" if at else "does not pay"
    if stops and one.verdict != Serve.OFF:
        state = f"by the point estimate alone {state}"
    figure = "" if one.gain is None else f"{one.gain:.2f}x; "
    return Limit(
        pays_up_to=curve[at - 1][0].level if at else None,
        stops_paying_at=load.level if stops else None,
        finding=f"{lead}, and {state} at {load.name} ({figure}{one.reason})",
    )


def _gains_nothing(one: Gain) -> bool:
    return one.verdict == Serve.OFF or (one.gain is not None and one.gain <= 1)
