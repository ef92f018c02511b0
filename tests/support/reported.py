"""Changes to the study that a report shows. They are made in memory."""

from copy import copy
from dataclasses import replace

from draftgate.evidence.faults import StandingFault
from draftgate.report.records import ReportJob, StageState
from draftgate.report.sources import Sources

CAUSES = {"on": "above_bar", "off": "below_bar", "inconclusive": "spans_bar"}


def sources_of(jobs, config, name):
    """A report of just these jobs, with few resamples."""
    quick = {"statistics": config["statistics"] | {"resamples": 200}}
    return Sources(ReportJob(**config | quick, name=name, overrides=[], retained={}), jobs)


def planned(sources, **settings):
    return replace(sources, settings=sources.settings.model_copy(update=settings))


def changed(sources, job, summary=None, **fields):
    run = copy(sources.jobs[job])
    summary = run.manifest.summary | (summary or {})
    run.manifest = run.manifest.model_copy(update={"summary": summary, **fields})
    return replace(sources, jobs=sources.jobs | {job: run})


def decided(sources, **summary):
    return changed(sources, "serving_decision", summary)


def only(sources, *jobs):
    return replace(sources, jobs={job: sources.jobs[job] for job in jobs})


def failed(sources, stage, reason):
    return planned(sources, stages={stage: StageState("failed", reason)})


def faulted(sources, job, arm, *, fatal):
    fault = StandingFault(f"{job}/{'0' * 16}/1", arm, "token 5 is wrong", failed=fatal)
    return planned(sources, faults=[fault])


def row(verdict, stratum="(all strata)", **fields):
    figures = {"speedup": 1.5, "low": 1.2, "high": 1.9, "documents": 40}
    judged = {"verdict": verdict, "cause": CAUSES[verdict], "reason": "a reason"}
    return {"stratum": stratum, **judged, **figures, **fields}
