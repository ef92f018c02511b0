"""The evidence that a report shows. Any job may be absent, and any may have failed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeVar

from draftgate.evidence.names import DECISIONS, NOT_IN_STUDY
from draftgate.evidence.records import Manifest, Summary
from draftgate.evidence.redact import redact_path
from draftgate.evidence.view import Evidence, Finished
from draftgate.report.answers import Answers
from draftgate.report.basis import Basis
from draftgate.report.blocks import Number, Table, Verdict
from draftgate.report.records import ReportJob, StageState, failures
from draftgate.report.studies import Study
from draftgate.report.text import speedup
from draftgate.stats.bootstrap import Bootstrap

S = TypeVar("S", bound=Summary)


@dataclass(frozen=True)
class Sources:
    settings: ReportJob
    jobs: Mapping[str, Finished]  # Those that are current, whatever their verdict.
    retained: Sequence[Finished] = ()  # Every intact timed run of the results folder.
    include_private: bool = False

    @classmethod
    def of(cls, report: Evidence, *, include_private: bool) -> Self:
        """From the ingredients of a report job."""
        root, settings = report.folder.parents[2], report.settings(ReportJob)
        read = {name: report.upstream(name) for name in report.upstream_names}
        jobs = {n: job for n, job in read.items() if not job.manifest.module.endswith(NOT_IN_STUDY)}
        # A bundle of one study lacks other servers' runs, which are on no leaderboard.
        retained = [Finished(root / name) for name in settings.retained if (root / name).is_dir()]
        return cls(settings, jobs, retained, include_private)

    @classmethod
    def published(cls, study: Study) -> Self:
        """From a study's jobs alone, since a bundle keeps its report's pages but not its record."""
        stages = {
            job: StageState(manifest.verdict, manifest.reason)
            for job, manifest in study.manifests.items()
            if job == manifest.stage
        }
        own = {"name": study.name, "overrides": study.last.overrides, "retained": {}}
        progress = {"stages": stages, "faults": study.faults}
        settings = ReportJob.model_validate(study.config | own | progress)
        return cls(settings, {job: Finished(one.folder) for job, one in study.current.items()})

    @property
    def bootstrap(self) -> Bootstrap:
        statistics = self.settings.statistics
        return Bootstrap(statistics.confidence, statistics.resamples, self.settings.seed)

    @cached_property
    def basis(self) -> Basis:
        manifests = {name: job.manifest for name, job in self.jobs.items()}
        return Basis(
            manifests, failures(self.settings.stages), self.settings.faults, self.settings.unreached
        )

    @cached_property
    def answers(self) -> Answers:
        return Answers.of(self.basis)

    def manifest(self, job: str) -> Manifest | None:
        return self.basis.jobs.get(job)

    def summary_of(self, kind: type[S]) -> S | None:
        """None unless its job passed."""
        return self.basis.summary(kind)

    def rows(self, job: str, table: str) -> list[Any]:
        """With columns as attributes. Empty if it is absent, or private and not asked for."""
        manifest, file = self.manifest(job), f"{table}.parquet"
        output = manifest.outputs.get(file) if manifest else None
        if output is None or (output.private and not self.include_private):
            return []
        return self.jobs[job].records(table)

    def arms(self, subset: str = "all") -> list[Any]:
        return [arm for arm in self.rows("lookup_baseline", "arms") if arm.subset == subset]


def target_name(manifest: Manifest) -> str:
    target = manifest.inputs["target"]
    if target.revision:
        return f"{target.location} at {target.revision[:8]}"
    return redact_path(target.location) if "/" in target.location else target.location


def arm_name(arm: Any) -> str:
    """Pooled over the strata, the finalist is a different arm in each."""
    return "each stratum's choice" if arm.arm == "finalist" else str(arm.arm)


def predicted(row: Any, kind: str = "") -> Number:
    """A prediction with its interval. `kind` may be `decode_`."""
    ends = (getattr(row, f"predicted_{kind}{end}") for end in ("speedup", "low", "high"))
    return speedup(*ends)


def stage_table(sources: Sources, folded: str = "") -> Table:
    stages = sources.settings.stages.items()
    rows = [[name, badge(name, stage.state), stage.reason] for name, stage in stages]
    return Table(["Stage", "State", "Reason"], rows, folded)


def badge(job: str, state: str) -> Verdict:
    """A decision passes whatever it decides, which must not look like a yes."""
    return Verdict("decided" if job in DECISIONS and state == "passed" else state)
