"""What a trained drafter would have to reach on a server, from that server's own timings."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from draftgate.backends.servers.flags import Drafting, drafting_of
from draftgate.evidence.view import Evidence, Finished
from draftgate.settings.server import ORDINARY
from draftgate.stats.bootstrap import throughput_ratio
from draftgate.stats.capacity import busy_periods
from draftgate.stats.load_rows import Gain, Load
from draftgate.stats.mix import weights
from draftgate.stats.needed import LENGTHS, Work, shared_steps, tokens_a_pass
from draftgate.stats.outcomes import Serve, Train
from draftgate.stats.spent import mean_ms, mean_step_ms, row_steps
from draftgate.study.reading import bootstrap_of
from draftgate.study.records import DecisionJob, HeadroomJob
from draftgate.study.sample import LEAST_COVERED
from draftgate.study.subject import choice_of
from draftgate.study.verdicts import Choice, Headroom, Judged, Need

ALONE = 1.2  # With fewer in the server at a time, a log's load is one request at a time.
_TOKENS_A_CHUNK, _MOST_HELD = 3, 0.5


@dataclass(frozen=True, slots=True)
class _Prices:
    """In ordinary steps."""

    added: dict[int, float]  # To a pass, by the length of its draft.
    least_row: float  # A verified token is a prompt's token, with logits besides.
    measured: bool


def headroom(
    evidence: Evidence, measured: pd.DataFrame, curve: Mapping[Load, Gain], *, advised: bool
) -> Headroom | None:
    """`measured` has the timing's requests. The free arm is `advised` if it may be served."""
    jobs, bar = evidence.settings(DecisionJob), evidence.settings(HeadroomJob).min_gain
    ordinary, arm = (measured[(measured["arm"] == ORDINARY) == side] for side in (True, False))
    bootstrap = bootstrap_of(evidence)
    prefill, decode = mean_ms(ordinary, bootstrap.shares)
    held = held_back(ordinary, evidence.upstream(jobs.timed_by).frame("bursts"))
    if not (decode > 0 and (ordinary["output_tokens"] > 1).any()) or held.mean() > _MOST_HELD:
        return None
    prices, loaded = _prices(choice_of(evidence), ordinary, arm), evidence.upstream(jobs.loaded_by)
    real = ordinary.assign(tokens=ordinary["output_tokens"], ms=ordinary["total_ms"])
    ideal = real["prefill_ms"] + prices.least_row * (real["ms"] - real["prefill_ms"])
    perfect = throughput_ratio(real.assign(ms=ideal.mask(held, 0.0)), real, bootstrap)
    weight = weights(real["stratum"], bootstrap.shares)
    alone = (weight @ real["tokens"]) / (weight @ real["ms"])

    needs = []
    for load, free in curve.items():
        clients = int(load.level)
        # Clients share passes, so the server has less to do for each, and a draft saves less.
        sharing = 1.0 if clients == 1 else _sharing(loaded, clients, alone)
        steps = max((prefill + decode) / sharing - prefill, decode / clients)
        drafts = [decode * shared_steps(prices.added, clients, length) for length in LENGTHS]
        work = Work(prefill, steps, drafts)
        free_gain = max(1.0, free.gain or 1.0)
        sure_gain = (free.low or 1.0) if advised and free.verdict is Serve.ON else 1.0
        acceptance, length = work.needed(bar * free_gain) or (None, None)
        expected = max(work.speedup(1, length) for length in LENGTHS)
        needs.append(
            Need(
                clients=clients,
                work=work,
                free=free_gain,
                acceptance=acceptance,
                length=length,
                tokens_per_pass=tokens_a_pass(acceptance or 0, length) if length else None,
                perfect=expected / free_gain,
                # No load lowers it: the wait for a first token may be one that clients share.
                most=perfect.high and max(expected, perfect.high) / sure_gain,
            )
        )
    at_once, timed = _at_once(loaded), evidence.summary_of(Judged, jobs.timed_by)
    yours = _around(needs, at_once)
    is_quiet = bool(measured["other_cores"].mean() <= jobs.thresholds.max_contention)
    is_sound = is_quiet and (timed.covered or 0) >= LEAST_COVERED
    falls_short = all(need.most is not None and need.most < bar for need in yours)
    return Headroom(
        verdict=Train.NO_GO if is_sound and falls_short else Train.INCONCLUSIVE,
        min_gain=bar,
        at_once=at_once,
        needs=yours,
        rows_measured=prices.measured,
        is_quiet=is_quiet,
    )


def _prices(choice: Choice, ordinary: pd.DataFrame, arm: pd.DataFrame) -> _Prices:
    """From drafts that no model wrote, if any were counted. Otherwise from the prefills."""
    # Tokens from a cache count too, so this errs on the cheap side.
    token_ms = ordinary["prefill_ms"].sum() / max(1, ordinary["prompt_tokens"].sum())
    of_prompt = min(1.0, token_ms / mean_step_ms(ordinary))
    command = choice.launch and choice.launch.command
    added = choice.searched.added_steps if choice.searched else {}
    row = choice.searched.row_steps if choice.searched else None
    if row is None and command and drafting_of(command) is Drafting.NO_MODEL:
        row = row_steps(ordinary, arm)
    if not (added := added or ({} if row is None else {1: row})):
        return _Prices({1: of_prompt}, least_row=0.0, measured=False)
    least = min(of_prompt, *(steps / length for length, steps in added.items()))
    return _Prices(added, least, measured=True)


def _sharing(loaded: Evidence, clients: int, alone: float) -> float:
    """The ordinary server's throughput over that for one client."""
    own = f"arrivals == 'closed_loop' and level == {clients} and not speculation"
    served, replays = (loaded.frame(name).query(own) for name in ("served", "replays"))
    return max(1.0, float(served["tokens"].sum() / replays["wall_ms"].sum() / alone))


def held_back(ordinary: pd.DataFrame, bursts: pd.DataFrame) -> pd.Series:
    """For each request, whether decoding may hide in its time to the first token.

    Its stream then has few chunks, or its tokens seem to come faster than those of its prompt.
    """
    tokens, prefill_ms = ordinary["output_tokens"], ordinary["prefill_ms"]
    chunks = ordinary["request"].map(bursts["request"].value_counts()).fillna(0)
    token_ms = (ordinary["total_ms"] - prefill_ms) / (tokens - 1)
    too_fast = token_ms < prefill_ms / ordinary["prompt_tokens"]
    return (tokens > 1) & ((chunks < tokens / _TOKENS_A_CHUNK) | too_fast)


def _at_once(loaded: Finished) -> float | None:
    """The mean number of requests in the ordinary server while it was busy, at the log's times."""
    if loaded.manifest.verdict != "passed":
        return None
    served = loaded.frame("served").query("arrivals == 'timestamps' and not speculation")
    if (served := served.dropna(subset="completion_ms")).empty:
        return None
    periods, ends = busy_periods(served), served["arrival_ms"] + served["completion_ms"]
    busy_ms = ends.groupby(periods).max() - served["arrival_ms"].groupby(periods).min()
    return float(served["completion_ms"].sum() / busy_ms.sum())


def _around(needs: list[Need], at_once: float | None) -> list[Need]:
    """Of the loads that were tried, those on each side of the log's. Without times, the ends."""
    if at_once is None:
        return [needs[0], *needs[1:][-1:]]
    lighter = [need for need in needs if need.clients <= max(1.0, at_once)]
    heavier = [need for need in needs if need.clients > at_once > ALONE]
    return [*lighter[-1:], *heavier[:1]]
