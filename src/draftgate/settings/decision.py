"""The thresholds and budgets of the decisions, set before any result."""

from typing import Annotated

from pydantic import Field

from draftgate.settings.base import Count, Natural, Positive, Section


class Thresholds(Section):
    """Of the serving verdict, for one request at a time and under load alike."""

    min_speedup: Annotated[float, Field(ge=1)]
    max_contention: Positive


class Slo(Section):
    request_p95_s: Positive | None = None
    first_token_p95_s: Positive | None = None
    token_gap_p95_s: Positive | None = None

    def __bool__(self) -> bool:
        return self != Slo()


class DecisionSettings(Thresholds):
    min_headroom: Annotated[float, Field(ge=0)]
    max_minutes: Annotated[float, Field(ge=0)]
    strata_minutes: Annotated[float, Field(ge=0)] = 0.75
    clients: Count | None
    schedules: Count
    load_requests: Natural = 256
    replicas: Count = 1
    slo: Slo = Slo()
    price_per_hour: Positive | None = None

    @property
    def loads(self) -> list[int]:
        return [self.clients] if self.clients else []

    @property
    def thresholds(self) -> Thresholds:
        return Thresholds(min_speedup=self.min_speedup, max_contention=self.max_contention)
