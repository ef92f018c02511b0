"""SD-2: time each candidate beside ordinary decoding and the free drafters, in one run."""

from draftgate.evidence.view import Evidence, Findings
from draftgate.stages.job import Job
from draftgate.stages.parts.arms import Arm, free_arms
from draftgate.stages.parts.candidates import pilot_arms, trained_entries
from draftgate.stages.parts.contest import Contest
from draftgate.stages.parts.engine import open_certified
from draftgate.stages.parts.timed_arms import ArmTimer, Turns, identity_findings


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


def derive(evidence: Evidence) -> Findings:
    return identity_findings(evidence)
