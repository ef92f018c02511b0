"""SD-2: time the finalists beside ordinary decoding and the free drafters, in one run.

The best arm of each other base, and the conventional drafters, join them on a subsample.
"""

from draftgate.evidence.job import Job
from draftgate.pilot.candidates import pilot_arms, trained_entries
from draftgate.pilot.contest import Contest
from draftgate.pilot.records import TimingJob
from draftgate.study.audited import timed_findings
from draftgate.study.prompts import Encoded, prompts_of, spread
from draftgate.study.sample import fair_part
from draftgate.study.timer import Visit, time_visits
from draftgate.subjects.engine.subject import EngineSubject

derive = timed_findings


def measure(job: Job) -> None:
    trained_entries(job)
    subject, contest = EngineSubject(job), Contest(job)
    settings = job.settings(TimingJob).contest
    subject.built |= {arm.id: arm for arm in pilot_arms(job, subject.target)}
    prompts = spread(fair_part(job, prompts_of(job, "test"), settings.prompts), None)
    finalists = contest.candidates()[: settings.finalists]
    others = [*contest.best_of_each_base(), *contest.conventional()]

    def visit(prompt: Encoded) -> Visit:
        paired = [*contest.free(prompt.stratum), *finalists]
        if prompt not in prompts[: settings.subsample]:
            return Visit([prompt], [paired])
        turns = [[*paired, *others], *[paired] * (settings.repeats - 1)]
        return Visit([prompt], turns, subsample=True)

    time_visits(subject, [visit(prompt) for prompt in prompts], settings.warmups)
