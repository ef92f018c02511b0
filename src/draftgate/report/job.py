"""HTML, Markdown and verdict.json, from every job that has current evidence."""

from draftgate.evidence.job import Job
from draftgate.evidence.view import Evidence, Findings
from draftgate.report.pages import write_report
from draftgate.report.records import ReportJob, Shown
from draftgate.report.sources import Sources


def measure(job: Job) -> None:
    private = job.settings(ReportJob).report.include_private
    for file in write_report(Sources.of(job, include_private=private), job.folder):
        job.keep(file.path, private=file.private)


def derive(evidence: Evidence) -> Findings:
    jobs, runs = len(evidence.upstream_names), len(evidence.settings(ReportJob).retained)
    reason = f"current jobs shown: {jobs}; runs on the leaderboard: {runs}"
    return Findings("passed", reason, Shown(jobs=jobs, retained_runs=runs))
