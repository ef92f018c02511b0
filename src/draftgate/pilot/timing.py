"""SD-2: time the finalists beside ordinary decoding and the free drafters, in one run.

The best arm of each other base, and the conventional drafters, join them on a subsample.
"""

from draftgate.evidence.job import Job
from draftgate.pilot.candidates import pilot_arms, trained_entries
from draftgate.pilot.contest import Contest
from draftgate.pilot.records import TimingJob
from draftgate.study.prompts import Encoded, prompts_of, spread
from draftgate.subjects.engine.arms import ORDINARY, free_arms
from draftgate.subjects.engine.target import open_certified
from draftgate.subjects.engine.timed_arms import ArmTimer, Visit, identity_findings

derive = identity_findings


def measure(job: Job) -> None:
    trained_entries(job)
    target, contest = open_certified(job), Contest(job)
    settings = job.settings(TimingJob).contest
    arms = {one.id: one for one in (ORDINARY, *free_arms(job, target), *pilot_arms(job, target))}
    prompts = spread(prompts_of(job, "test"), settings.prompts)
    finalists = contest.candidates()[: settings.finalists]
    others = [arms[name] for name in (*contest.best_of_each_base(), *contest.conventional())]

    def visit(prompt: Encoded) -> Visit:
        paired = [arms[name] for name in (*contest.free(prompt.stratum), *finalists)]
        if prompt not in prompts[: settings.subsample]:
            return Visit(prompt, [paired])
        return Visit(
            prompt, [[*paired, *others], *[paired] * (settings.repeats - 1)], subsample=True
        )

    ArmTimer(job, target, [visit(prompt) for prompt in prompts], settings.warmups).run()
