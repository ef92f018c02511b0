"""The chosen arm's timings beside the ordinary side's, and which of them were stalls."""

from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

from draftgate.measure.ruling import RAN_ON
from draftgate.settings.server import ORDINARY
from draftgate.study.sample import Sample
from draftgate.study.verdicts import Choice

_STALL = 1.5  # A timing that takes so many times as long as another of the same request.
_OUTLYING = 6.0  # Median deviations from the median log ratio: four standard deviations.
_LEAST_FOR_A_MEDIAN = 4


@dataclass(frozen=True, slots=True)
class Pairs:
    """A row for each prompt that was sent, in the order of timing. Sides are (arm, ordinary)."""

    places: np.ndarray  # Among the sample's prompts.
    tokens: np.ndarray  # [prompts, sides], like the next three.
    ms: np.ndarray
    again_ms: np.ndarray  # Of a second timing, for as many tokens. NaN if there was none.
    loops: np.ndarray
    resent: np.ndarray  # A request had to be sent again, so the pair counts in no figure.
    endless: np.ndarray  # The ordinary output cycled until we hung up, so its time says nothing.
    sampled: np.ndarray
    sent_before: np.ndarray
    other_cores: np.ndarray
    blocks: np.ndarray  # NaN where the two sides answered one straight after the other.

    @classmethod
    def of(cls, requests: pd.DataFrame, sample: Sample, choice: Choice) -> "Pairs":
        """From the rows of timed jobs. Other arms, warm-ups and repeats are passed over."""
        own = requests[requests["repeat"] == 0].set_index("prompt_id")
        sides = own[own["arm"] == own["stratum"].map(choice.arm_for)], own[own["arm"] == ORDINARY]
        first = [side[side["condition"].isin(["measured", "retried"])] for side in sides]
        again = [side[side["condition"] == "retimed"] for side in sides]
        arm, places = first[0], {one.prompt_id: at for at, one in enumerate(sample.prompts)}

        def both(timings: list[pd.DataFrame], column: str) -> np.ndarray:
            return np.array([side[column].reindex(arm.index) for side in timings], float).T

        tokens, loops = both(first, "output_tokens"), both(first, "loops") > 0
        ends = first[1]["stop_reason"].reindex(arm.index)
        return cls(
            places=arm.index.map(places).to_numpy(int),
            tokens=tokens,
            ms=both(first, "total_ms"),
            again_ms=both(again, "total_ms")
            * np.maximum(1, tokens / both(again, "output_tokens").clip(1)),
            loops=loops,
            resent=(arm["condition"] == "retried").to_numpy(bool),
            endless=(ends == RAN_ON).to_numpy(bool) & loops[:, 1],
            sampled=(arm["identity"] == "sampled").to_numpy(bool),
            sent_before=arm["sent_before"].to_numpy(bool),
            other_cores=arm["other_cores"].to_numpy(float),
            blocks=arm["block"].to_numpy(float),
        )

    def where(self, chosen: np.ndarray) -> "Pairs":
        return Pairs(*(getattr(self, column.name)[chosen] for column in fields(self)))

    @property
    def stalled(self) -> np.ndarray:
        """[prompts, sides]. A request that is as slow the second time is no stall."""
        return np.asarray(self.ms > _STALL * self.again_ms)

    @property
    def stalls_recur(self) -> bool:
        return bool(self.stalled[:, 0].sum() > 1)

    @property
    def counted_ms(self) -> np.ndarray:
        """A stall gives way to its second timing, unless the arm has more than one."""
        return np.where(self.stalled & [not self.stalls_recur, True], self.again_ms, self.ms)

    def outlying(self, strata: np.ndarray) -> np.ndarray:
        """The places to time again, by the time at stake. In all, an eighth of the pairs."""
        per_token = np.log(self.ms / self.tokens.clip(1))
        ratios = per_token[:, 0] - per_token[:, 1]
        usual = np.full(len(ratios), np.median(ratios))
        for stratum in np.flatnonzero(np.bincount(strata) >= _LEAST_FOR_A_MEDIAN):
            usual[strata == stratum] = np.median(ratios[strata == stratum])
        apart, done = abs(ratios - usual), np.isfinite(self.again_ms[:, 0])
        far = apart > max(np.log(_STALL), _OUTLYING * np.median(apart))
        wanted = np.flatnonzero(far & ~done & ~self.resent & ~self.endless)
        at_stake_ms = (self.ms.max(axis=1) * -np.expm1(-apart))[wanted]
        room = max(0, len(ratios) // 8 - done.sum())
        return np.asarray(self.places[wanted[np.argsort(-at_stake_ms)][:room]])
