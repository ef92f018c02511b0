"""The jobs that every subject shares, from its choice of an arm to the decision."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from draftgate.evidence.records import Record
from draftgate.settings.project import PROJECT
from draftgate.settings.root import Config
from draftgate.study.definition import JobDefinition
from draftgate.study.inputs import local_input, model_input
from draftgate.study.records import (
    DecisionJob,
    InStudy,
    LoadJob,
    OnSubject,
    TimingJob,
    WorkloadJob,
)
from draftgate.workloads.files import format_of


def workload(config: Config, *, encodes: bool = True) -> JobDefinition:
    """If it `encodes`, it reads the target's tokenizer."""
    path, target = config.workload.path, config.target
    inputs = (
        {"prompts": local_input("log", path)}
        if path
        else {"shipped": local_input("folder", PROJECT / "data")}
    )
    if encodes:
        inputs["target"] = model_input("tokenizer", target.model, target.revision, config.results)
    settings = WorkloadJob(
        seed=config.seed,
        workload=config.workload,
        format=format_of(Path(path)) if path else None,
        history_tokens=config.decoding.max_new_tokens if config.workload.later_turns else None,
        bodies=bool(config.server.dialect),
    )
    return JobDefinition(
        name="workload",
        module="study.workload",
        settings=[settings],
        inputs=inputs,
        libraries=("transformers", "tokenizers", "jinja2"),
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class Chain:
    """What the shared jobs must know of one subject, and the names that its rules give them."""

    config: Config
    subject: str
    equipped: Callable[
        [JobDefinition], JobDefinition
    ]  # With the subject's own settings and inputs.
    warmups: int | None
    clients: Sequence[int]
    chosen_by: str
    timed_by: str = "decision_timing"
    loaded_by: str = "load_check"
    timed_before: str | None = None
    stage: str = "serving_decision"
    minutes: float | None = None  # For the whole study.

    def timed(self, name: str, module: str, *settings: Record) -> JobDefinition:
        config = self.config
        own = OnSubject(
            seed=config.seed, decoding=config.decoding, subject=self.subject, warmups=self.warmups
        )
        job = JobDefinition(
            name=name, module=module, stage=self.stage, settings=[own, *settings], timed=True
        )
        job = self.equipped(job)
        return replace(job, classes=[*job.classes, self.subject])

    def measurements(self) -> Iterator[JobDefinition]:
        config, asked = self.config, self.config.decision
        timing = TimingJob(
            seed=config.seed,
            statistics=config.statistics,
            thresholds=asked.thresholds,
            chosen_by=self.chosen_by,
            documents=config.timing.documents,
            max_minutes=asked.max_minutes,
            strata_minutes=asked.strata_minutes,
            timed_before=self.timed_before,
            minutes=self.minutes,
        )
        yield self.timed(self.timed_by, "study.timing", timing)
        load = LoadJob(
            chosen_by=self.chosen_by,
            timed_by=self.timed_by,
            clients=[*self.clients],
            schedules=asked.schedules,
            load_requests=asked.load_requests if config.server.dialect else 0,
            replicas=asked.replicas,
            slo=asked.slo,
        )
        yield self.timed(self.loaded_by, "study.load", load)

    @property
    def deciding(self) -> DecisionJob:
        return DecisionJob(
            seed=self.config.seed,
            statistics=self.config.statistics,
            thresholds=self.config.decision.thresholds,
            chosen_by=self.chosen_by,
            timed_by=self.timed_by,
            loaded_by=self.loaded_by,
            price_per_hour=self.config.decision.price_per_hour,
        )

    def decision(self, *more: Record, without: Collection[str] = ()) -> JobDefinition:
        settings = [self.deciding, InStudy(study=self.config.study), *more]
        return JobDefinition(
            name="serving_decision", module="study.decision", settings=settings, without=without
        )


def own_subject(config: Config) -> Iterator[JobDefinition]:
    """The whole chain of the class that `subject` names."""
    chain = Chain(
        config=config,
        subject=str(config.subject),
        equipped=lambda job: job,
        warmups=config.timing.warmups,
        clients=config.decision.loads,
        chosen_by="arm_sweep",
    )
    yield chain.timed(chain.chosen_by, "study.sweep")
    yield from chain.measurements()
    yield chain.decision()
