"""The evidence that a report shows. Any job may be absent, and any may have failed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from draftgate.evidence.names import DECISIONS, NOT_IN_STUDY
from draftgate.evidence.records import Manifest
from draftgate.evidence.redact import redact_path
from draftgate.evidence.view import Evidence, Finished
from draftgate.report.answers import Answers
from draftgate.report.blocks import Number, Verdict
from draftgate.report.drafter_names import drafter_meanings
from draftgate.report.studies import Study
from draftgate.report.text import speedup
from draftgate.report.traffic import Traffic
from draftgate.settings.decoding import DecodingSettings
from draftgate.settings.statistics import StatisticsSettings
from draftgate.settings.study import StudySettings
from draftgate.stats.bootstrap import Bootstrap


@dataclass(frozen=True, slots=True)
class StageState:
    state: str
    reason: str


@dataclass(frozen=True, slots=True)
class Sources:
    study: StudySettings
    policy: str
    overrides: Sequence[str]  # How the config departs from its experiment.
    stages: Mapping[str, StageState]
    jobs: Mapping[str, Finished]  # Those that are current, whatever their verdict.
    retained: Sequence[Finished]  # Every intact timed run of the results folder.
    bootstrap: Bootstrap
    include_private: bool
    name: str = ""  # Of the study. Older reports have none.
    decoding: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, report: Evidence, *, include_private: bool) -> "Sources":
        """From the ingredients of a report job."""
        root: Path = report.folder.parents[2]
        jobs = {name: report.upstream(name) for name in report.upstream_names}
        return cls(
            study=report.setting("study", StudySettings),
            policy=report.setting("policy", str),
            overrides=report.setting("overrides", list[str]),
            stages=report.setting("stages", dict[str, StageState]),
            jobs={
                name: job
                for name, job in jobs.items()
                if not job.manifest.module.endswith(NOT_IN_STUDY)
            },
            retained=[Finished(root / name) for name in report.setting("retained", dict)],
            bootstrap=Bootstrap.of(report),
            include_private=include_private,
            name=report.ingredients.settings.get("name", ""),
            decoding=report.ingredients.settings.get("decoding", {}),
        )

    @classmethod
    def published(cls, study: Study) -> "Sources":
        """From a study's jobs alone, since a bundle keeps its report's pages but not its record."""
        config, manifests = study.config, study.manifests
        statistics = StatisticsSettings.model_validate(config["statistics"])
        return cls(
            study=StudySettings.model_validate(config["study"]),
            policy=DecodingSettings.model_validate(config["decoding"]).policy,
            overrides=study.last.overrides,
            stages={
                job: StageState(one.verdict, one.reason)
                for job, one in manifests.items()
                if job == one.stage
            },
            jobs={job: Finished(attempt.folder) for job, attempt in study.current.items()},
            retained=[],
            bootstrap=Bootstrap(statistics.confidence, statistics.resamples, config["seed"]),
            include_private=False,
            name=study.name,
            decoding=config["decoding"],
        )

    @property
    def answers(self) -> Answers:
        failed = {name: one.reason for name, one in self.stages.items() if one.state == "failed"}
        return Answers({name: job.manifest for name, job in self.jobs.items()}, failed)

    @property
    def traffic(self) -> Traffic:
        return Traffic({name: job.manifest for name, job in self.jobs.items()}, self.decoding)

    @property
    def drafters(self) -> dict[str, str]:
        return drafter_meanings({name: job.manifest for name, job in self.jobs.items()})

    @property
    def decider(self) -> str:
        """The job with the serving verdict. Older results have it in `go_no_go` alone."""
        return "serving_decision" if "serving_decision" in self.jobs else "go_no_go"

    @property
    def thresholds(self) -> dict[str, Any]:
        jobs = (("serving_decision", "thresholds"), ("go_no_go", "decision"))
        found = [self.setting(job, name) for job, name in jobs if job in self.jobs]
        return found[-1] if found else {}

    def manifest(self, job: str) -> Manifest | None:
        return self.jobs[job].manifest if job in self.jobs else None

    def summary(self, job: str) -> dict[str, Any]:
        return self.jobs[job].manifest.summary if job in self.jobs else {}

    def setting(self, job: str, name: str) -> Any:
        """One part of a job's slice of the config, as JSON."""
        return self.jobs[job].ingredients.settings[name]

    def rows(self, job: str, table: str) -> list[Any]:
        """With columns as attributes. Empty if it is absent, or private and not asked for."""
        manifest, file = self.manifest(job), f"{table}.parquet"
        output = manifest.outputs.get(file) if manifest else None
        if output is None or (output.private and not self.include_private):
            return []
        return self.jobs[job].records(table)

    def arms(self, subset: str = "all") -> list[Any]:
        return [arm for arm in self.rows("lookup_baseline", "arms") if arm.subset == subset]

    @property
    def near_ties(self) -> int:
        return sum(self.summary(job).get("near_ties", 0) for job in self.jobs)

    def reason(self, text: str) -> str:
        """One job's clean result must not read as the whole study's."""
        return "no mismatch in this job" if self.near_ties and "identical" in text else text


def target_name(manifest: Manifest) -> str:
    target = manifest.inputs["target"]
    if target.revision:
        return f"{target.location} at {target.revision[:8]}"
    return redact_path(target.location) if "/" in target.location else target.location


def arm_name(arm: Any) -> str:
    """Pooled over the strata, the finalist is a different arm in each."""
    return "each stratum's choice" if arm.arm == "finalist" else str(arm.arm)


def predicted(row: Any, kind: str = "") -> Number:
    """A prediction with its interval, which older results lack. `kind` may be `decode_`."""
    ends = (getattr(row, f"predicted_{kind}{end}", None) for end in ("speedup", "low", "high"))
    return speedup(*ends)


def badge(job: str, state: str) -> Verdict:
    """A decision passes whatever it decides, which must not look like a yes."""
    return Verdict("decided" if job in DECISIONS and state == "passed" else state)
