"""The drafter pilot: its plan, and arms that differ from their base in one setting."""

from dataclasses import dataclass
from typing import Annotated, Any, Self, get_args

from pydantic import Field, ValidationError, model_validator

from draftgate.evidence.names import EAGER
from draftgate.settings.base import Count, Natural, Positive, Section, Share, Text
from draftgate.settings.baseline import Name
from draftgate.settings.pilot_arms import (
    ArmSettings,
    BudgetSettings,
    HeadSettings,
    Kind,
    NcmSettings,
)
from draftgate.settings.teacher import TeacherSettings


class PlanSettings(Section):
    hypothesis: Text
    min_gain: Annotated[float, Field(ge=1)]
    max_scale: Count
    steep_rise: Positive
    min_reconstruction: Share
    max_minutes: Positive
    max_job_minutes: Positive
    price_per_hour: Positive
    max_spend: Positive


class ContestSettings(Section):
    """What the pilot's timing takes from `pilot` and from `timing`."""

    prompts: Count | None
    finalists: Count | None
    repeats: Count
    subsample: Count | None
    warmups: Natural


@dataclass(frozen=True, slots=True)
class PilotArm:
    name: str
    kind: Kind
    settings: ArmSettings
    factor: str | None  # The one setting in which it differs from its base.


class PilotSettings(Section):
    plan: PlanSettings
    teacher: TeacherSettings
    budget: BudgetSettings
    bases: Annotated[list[Kind], Field(min_length=1)]
    eagle: ArmSettings
    head: HeadSettings
    assistant: ArmSettings
    ncm: NcmSettings
    variants: dict[Name, dict[str, Any] | None]
    merged: list[Name]
    curves: list[Kind]
    prompts: Count | None
    finalists: Count | None
    repeats: Count

    def arms(self) -> list[PilotArm]:
        """Those of `bases`, and their variants."""
        return [arm for arm in self._every_arm() if arm.kind in self.bases]

    def _every_arm(self) -> list[PilotArm]:
        bases = {kind: PilotArm(kind, kind, getattr(self, kind), None) for kind in get_args(Kind)}
        entries = ((name, entry) for name, entry in self.variants.items() if entry is not None)
        return [*bases.values(), *(_variant(name, entry, bases) for name, entry in entries)]

    @model_validator(mode="after")
    def _one_factor_at_a_time(self) -> Self:
        if unknown := set(self.merged) - {arm.name for arm in self._every_arm()}:
            raise ValueError(f"merged: there is no arm {min(unknown)}")
        if "eagle" in self.bases and self.teacher.layers == []:
            raise ValueError("teacher.layers: the eagle arm needs three; take it out of bases")
        if self.ncm.histories != "teacher_forced":
            raise ValueError("ncm.histories: the base writes the on-policy ones; use a variant")
        return self


def _variant(name: str, entry: dict[str, Any], bases: dict[Kind, PilotArm]) -> PilotArm:
    changes = dict(entry)
    kind = changes.pop("base", None)
    if not isinstance(kind, str) or kind not in bases:
        raise ValueError(f"variants.{name}.base must be one of {', '.join(bases)}")
    if not name.startswith(f"{kind}_") or name.removesuffix(EAGER).endswith("_merged"):
        raise ValueError(f"variants.{name}: start its name with {kind}_, and don't end in _merged")
    base = bases[kind]
    before = base.settings.model_dump()
    try:
        settings = type(base.settings).model_validate(before | changes)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(f"variants.{name}.{fault['loc'][0]}: {fault['msg']}") from None
    factors = [key for key, value in settings.model_dump().items() if value != before[key]]
    if len(factors) != 1:
        raise ValueError(
            f"variants.{name} must differ from {kind} in exactly one setting, but differs in "
            f"{' and '.join(factors) or 'none'}"
        )
    return PilotArm(name, base.kind, settings, factors[0])
