"""HTML, Markdown and verdict.json, from every job that has current evidence."""

from draftgate.evidence.job import Job
from draftgate.evidence.view import Evidence, Findings
from draftgate.report.pages import write_report
from draftgate.report.records import ReportJob, Shown
from draftgate.report.sources import Sources


def measure(job: Job) -> None:
    sources = Sources.of(job, include_private=job.settings(ReportJob).report.include_private)
    for file, private in write_report(sources, job.folder).items():
        job.keep(file, private=private)


def derive(evidence: Evidence) -> Findings:
    jobs, runs = len(evidence.upstream_names), len(evidence.settings(ReportJob).retained)
    reason = f"current jobs shown: {jobs}; runs on the leaderboard: {runs}"
    return Findings("passed", reason, Shown(jobs=jobs, retained_runs=runs))
