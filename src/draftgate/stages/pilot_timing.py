"""SD-2: time each candidate beside ordinary decoding and the free drafters, in one run."""

from draftgate.analysis.ranking import Contest
from draftgate.experiment.arms import Arm, free_arms
from draftgate.experiment.candidates import pilot_arms, trained_entries
from draftgate.experiment.job import Job
from draftgate.experiment.target import open_certified
from draftgate.experiment.timed_arms import ArmTimer, Turns, identity_findings

derive = identity_findings


def measure(job: Job) -> None:
    trained_entries(job)
    target, contest = open_certified(job), Contest(job)
    arms = [*free_arms(job, target), *pilot_arms(job, target)]

    def arms_for(stratum: str) -> list[Arm]:
        chosen = {*contest.free(stratum), *contest.conventional(), *contest.candidates()}
        return [arm for arm in arms if arm.id in chosen]

    # The baseline has run `generate` on these prompts already.
    outputs = job.upstream("baseline_timing").frame("outputs")
    outputs = outputs[outputs["arm"] == "generate"]
    expected = dict(
        zip(outputs["prompt_id"], (ids.tolist() for ids in outputs["tokens"]), strict=True)
    )
    ArmTimer(job, target, arms_for, job.settings("turns", Turns), expected).run()
