"""The slices of a timed run that are summarised: each stratum, with and without loops."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from draftgate.evidence.names import POOLED
from draftgate.evidence.view import Evidence
from draftgate.measure.bootstrap import Bootstrap
from draftgate.measure.comparison import Runs
from draftgate.settings.statistics import StatisticsSettings


@dataclass(frozen=True, slots=True)
class Slice:
    stratum: str
    subset: Literal["all", "no_loops"]


def bootstrap_of(evidence: Evidence) -> Bootstrap:
    settings = evidence.settings("statistics", StatisticsSettings)
    return Bootstrap(settings.confidence, settings.resamples, evidence.settings("seed", int))


def measured_runs(timing: Evidence) -> Runs:
    runs = Runs(timing.frame("requests"), timing.frame("rounds"))
    return runs.where(runs.requests["condition"] == "measured")


def slices(runs: Runs) -> Iterator[tuple[Slice, Runs]]:
    """A prompt counts as looping if any of its outputs does, so that arms stay paired."""
    strata = runs.requests["stratum"]
    for stratum in [*strata.unique(), POOLED]:
        part = runs if stratum == POOLED else runs.where(strata == stratum)
        yield Slice(stratum, "all"), part
        looping = part.requests.groupby("prompt_id")["loops"].transform("any")
        if not looping.all():
            yield Slice(stratum, "no_loops"), part.where(~looping)
