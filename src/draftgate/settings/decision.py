"""The thresholds of the decisions, set before any result."""

from typing import Annotated

from pydantic import Field

from draftgate.settings.base import Positive, Section


class DecisionSettings(Section):
    min_speedup: Annotated[float, Field(ge=1)]
    min_headroom: Annotated[float, Field(ge=0)]
    max_contention: Positive
