"""How intervals are computed."""

from typing import Annotated

from pydantic import Field

from draftgate.settings.base import Section


class StatisticsSettings(Section):
    confidence: Annotated[float, Field(ge=0.5, lt=1)]
    resamples: Annotated[int, Field(ge=200)]
