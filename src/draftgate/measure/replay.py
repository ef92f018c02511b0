"""The released home of `replay`."""

from draftgate.experiment.recorded import replay, replayable

__all__ = ["replay", "replayable"]
