"""A later run of the pilot: its size, time and cost, and the settings that start it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from draftgate.workloads.split import TRAIN_SHARE

_TIME_MARGIN = 1.5  # Of its limits over its estimate.


@dataclass(frozen=True, slots=True)
class NextRun:
    scale: int  # Of the teacher data and the training steps, over this pilot's.
    teacher_tokens: int
    prompts: int  # That are timed.
    minutes: int
    spend: float  # In the currency of `pilot.plan.price_per_hour`.
    settings: list[str]  # To follow the study's own.

    @property
    def words(self) -> str:
        return (
            f"about {self.minutes:,} minutes on this machine, which cost {self.spend:,.2f} in the "
            "currency of pilot.plan.price_per_hour"
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Pilot:
    """The one that ran, as far as the candidate is concerned."""

    base: str
    other_variants: Sequence[str]  # Of that base.
    shards: int
    steps: int
    teacher_tokens: int
    has_curve: bool  # One was planned for it.
    smoke: bool
    training_s: float  # All teacher data, and what a later run would train, its curve included.
    prompts: int
    test_prompts: int  # That the workload has frozen, from `test_documents` in each stratum.
    most_prompts: int  # That its test pool holds.
    test_documents: int
    measuring_s: float
    price_per_hour: float
    max_scale: int
    covered: float = 1.0  # The share of the requests that the study could send as they were.
    logged_prompts: int | None = None  # That a user's log has for the teacher.
    teacher_prompts: int = 0
    untaught_share: float = (
        0.0  # Of the requests: the server holds them to a schema, and we cannot.
    )
    first_drafts: tuple[float, float] | None = None  # Accepted by a server, and on our engine.

    def requests_lacking(self, scale: int) -> int:
        """The log that so many times the data needs, if most of its prompts would be made up."""
        wanted = scale * self.teacher_prompts
        if self.logged_prompts is None or 2 * self.logged_prompts >= wanted:
            return 0
        return round(wanted / TRAIN_SHARE)

    def has_prompts(self, more_prompts: int) -> bool:
        return more_prompts == 1 or more_prompts * self.prompts <= self.most_prompts

    def seconds(self, scale: int, more_prompts: int) -> float:
        """More test documents make another workload, for which all is trained anew."""
        trains = scale > 1 or more_prompts * self.prompts > self.test_prompts
        return trains * scale * self.training_s + more_prompts * self.measuring_s

    def again(self, scale: int = 1, more_prompts: int = 1, *settings: str) -> NextRun:
        """With `scale` times the data and steps, and `more_prompts` times the prompts."""
        prompts, words = more_prompts * self.prompts, [*settings]
        if self.smoke:  # Or else it could not say go.
            words.append("study.smoke=false")
        if more_prompts > 1:
            words.append(f"pilot.prompts={prompts}")
        if prompts > self.test_prompts:
            documents = math.ceil(self.test_documents * prompts / self.test_prompts)
            words.append(f"workload.test_documents={documents}")
        if scale > 1:
            limit = math.ceil(_TIME_MARGIN * scale * self.training_s / 60)
            words += [
                f"pilot.teacher.shards={scale * self.shards}",
                f"pilot.budget.steps={scale * self.steps}",
                *(f"pilot.{name}=[{self.base}]" for name in ("bases", "curves")),
                *(f"pilot.variants.{name}=null" for name in self.other_variants),
                *(f"pilot.plan.{name}={limit}" for name in ("max_minutes", "max_job_minutes")),
                f"pilot.plan.max_spend={limit / 60 * self.price_per_hour:.4g}",
                f"pilot.plan.max_scale={max(1, self.max_scale // scale)}",
            ]
        seconds = self.seconds(scale, more_prompts)
        tokens = round(float(f"{scale * self.teacher_tokens:.2g}"))
        spend = seconds / 3600 * self.price_per_hour
        return NextRun(scale, tokens, prompts, math.ceil(seconds / 60), spend, words)
