"""The whole config. Only planning imports this; a job sees just its own sections."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from draftgate.evidence.names import PILOT_PREFIX
from draftgate.settings.base import Count, Natural, Section, Text
from draftgate.settings.baseline import (
    CostSettings,
    DrafterSettings,
    Name,
    ResponseSettings,
    TimingSettings,
)
from draftgate.settings.decision import DecisionSettings
from draftgate.settings.decoding import DecodingSettings
from draftgate.settings.pilot import PilotSettings
from draftgate.settings.prefix_cache import PrefixCacheSettings
from draftgate.settings.report import ReportSettings
from draftgate.settings.server import ServerSettings
from draftgate.settings.serving import ServingSettings
from draftgate.settings.statistics import StatisticsSettings
from draftgate.settings.stochastic import StochasticSettings
from draftgate.settings.study import StudySettings
from draftgate.settings.target import TargetSettings
from draftgate.settings.verifier import VerifierSettings
from draftgate.settings.workload import WorkloadSettings

_CONTROL_ARMS = {"generate", "ordinary", "no_proposal", "finalist", "best_free", "teacher_ngrams"}


class Config(Section):
    study: StudySettings
    seed: Natural
    results_dir: Text
    threads: Count | None
    machine: Text | None
    set_aside: list[Annotated[str, Field(pattern=r"^[^/]+/[0-9a-f]+/[0-9]+$")]] = Field([])
    subject: Annotated[str, Field(pattern=r"^\w+(\.\w+)+$")] | None = None
    target: TargetSettings
    workload: WorkloadSettings
    decoding: DecodingSettings
    verifier: VerifierSettings
    costs: CostSettings
    drafters: dict[Name, DrafterSettings | None]
    responses: ResponseSettings
    timing: TimingSettings
    statistics: StatisticsSettings
    decision: DecisionSettings
    stochastic: StochasticSettings
    serving: ServingSettings
    prefix_cache: PrefixCacheSettings
    pilot: PilotSettings
    report: ReportSettings
    server: ServerSettings

    @property
    def results(self) -> Path:
        return Path(self.results_dir).expanduser()

    @property
    def active_drafters(self) -> dict[str, DrafterSettings]:
        """An entry is switched off by setting it, or its `model`, to null."""
        return {
            name: entry
            for name, entry in self.drafters.items()
            if entry is not None and entry.arguments.get("model", "") is not None
        }

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if not self.active_drafters:
            raise ValueError("drafters: at least one must be switched on")
        for name in self.drafters:
            if name in _CONTROL_ARMS or name.startswith(PILOT_PREFIX):
                raise ValueError(f"drafters.{name}: that name belongs to a control or a pilot arm")
        caps = {f"drafters.{name}": entry.caps for name, entry in self.active_drafters.items()}
        caps |= {f"pilot.{arm.name}": arm.settings.caps for arm in self.pilot.arms()}
        for name, own in caps.items():
            if max(own) > self.verifier.max_draft:
                raise ValueError(
                    f"{name}.caps: {max(own)} is above verifier.max_draft, the widest draft that "
                    "the gate certifies"
                )
        teacher = self.pilot.teacher
        source = teacher.holds == "prompts" if teacher.path else self.workload.path
        if teacher.logged_field and not source:
            raise ValueError(
                "pilot.teacher.logged_field: it needs a file of prompts, as workload.path or "
                "pilot.teacher.path"
            )
        if self.subject and self.server.dialect:
            raise ValueError("subject: a study has one; set either this or server.dialect")
        if self.server.dialect and self.decoding.lenience:
            raise ValueError("decoding.lenience is a setting of our own engine, and of no server")
        asked = self.decision
        if (asked.slo or asked.price_per_hour) and not (self.server.dialect and asked.clients):
            raise ValueError("decision.slo and price_per_hour need a server, and decision.clients")
        if asked.slo and not asked.load_requests:
            raise ValueError("decision.slo needs decision.load_requests above 0")
        if unknown := set(self.timing.every_cap) - self.drafters.keys():
            raise ValueError(f"timing.every_cap: there is no drafter {min(unknown)}")
        if self.timing.generate_repeats > self.timing.repeats:
            raise ValueError("timing.generate_repeats: must not be above timing.repeats")
        return self
