"""The cost model on the rounds that were really timed, to show why a prediction missed."""

from dataclasses import dataclass

from draftgate.measure.comparison import Runs
from draftgate.measure.prediction import CostModel


@dataclass(frozen=True, slots=True)
class Repriced:
    """Not a prediction: it knows the test split's acceptance, so only its costs can be wrong."""

    repriced_speedup: float | None = None
    repriced_decode_speedup: float | None = None


def repriced(model: CostModel, runs: Runs) -> Repriced:
    once = runs.once()
    if not once.rounds["drafted"].any():
        return Repriced()
    found = model.predict(once.rounds, once.requests["prompt_tokens"].tolist())
    return Repriced(found.predicted_speedup, found.predicted_decode_speedup)
