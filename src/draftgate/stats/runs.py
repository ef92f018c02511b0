"""The raw rows of a timed job, and its slices: each stratum, with and without loops."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from draftgate.evidence.names import POOLED


@dataclass(frozen=True, slots=True)
class Runs:
    """The measured requests of one arm, and their rounds."""

    requests: pd.DataFrame
    rounds: pd.DataFrame

    def where(self, chosen: pd.Series) -> "Runs":
        requests = self.requests[chosen]
        return Runs(requests, self.rounds[self.rounds["request"].isin(requests["request"])])

    def of_arm(self, arm: str) -> "Runs":
        return self.where(self.requests["arm"] == arm)

    def by_arm(self) -> dict[str, "Runs"]:
        """The arms that ran on all these prompts, or else on all those of the subsample.

        An arm that was chosen in only some strata would stand for a different mix. `generate`
        has a smaller subsample of its own.
        """
        requests, arms = self.requests, {}
        everyone, few = set(requests["prompt_id"]), self.where(requests["subsample"])
        for arm, own in requests.groupby("arm")["prompt_id"]:
            if set(own) == everyone or arm == "generate":
                arms[arm] = self.of_arm(arm)
            elif len(few.requests) and set(own) >= set(few.requests["prompt_id"]):
                arms[arm] = few.of_arm(arm)
        return arms

    def once(self) -> "Runs":
        """The first repeat. Greedy repeats are the same rounds again, and would swell a count."""
        return self.where(self.requests["repeat"] == 0)


@dataclass(frozen=True, slots=True)
class Slice:
    stratum: str
    subset: Literal["all", "no_loops"]


def reused_share(requests: pd.DataFrame) -> float | None:
    """Of the prompt tokens, those that came from a cache. None if no request says."""
    known = requests[requests["reused_tokens"].notna()]
    return (
        float(known["reused_tokens"].sum() / known["prompt_tokens"].sum()) if len(known) else None
    )


def slices(runs: Runs) -> Iterator[tuple[Slice, Runs]]:
    """A prompt counts as looping if any of its outputs does, so that arms stay paired."""
    strata = runs.requests["stratum"]
    for stratum in [*strata.unique(), POOLED]:
        part = runs if stratum == POOLED else runs.where(strata == stratum)
        yield Slice(stratum, "all"), part
        looping = part.requests.groupby("prompt_id")["loops"].transform("any")
        if not looping.all():
            yield Slice(stratum, "no_loops"), part.where(~looping)
