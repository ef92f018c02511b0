"""HTML and Markdown of every job that has current evidence."""

from draftgate.evidence.job import Job
from draftgate.evidence.view import Evidence, Findings
from draftgate.report.pages import write_report
from draftgate.report.sources import Sources
from draftgate.settings.report import ReportSettings


def measure(job: Job) -> None:
    private = job.setting("report", ReportSettings).include_private
    for file in write_report(Sources.of(job, include_private=private), job.folder):
        job.keep(file.path, private=file.private)


def derive(evidence: Evidence) -> Findings:
    jobs, runs = len(evidence.upstream_names), len(evidence.setting("retained", dict))
    reason = f"current jobs shown: {jobs}; runs on the leaderboard: {runs}"
    return Findings("passed", reason, {"jobs": jobs, "retained_runs": runs})
