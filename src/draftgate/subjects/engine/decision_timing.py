"""Time more test documents in each stratum that is not settled, while the budget lasts."""

from draftgate.evidence.job import Job, Skip
from draftgate.stats.runs import measured_runs
from draftgate.study.looks import Looks
from draftgate.study.prompts import prompts_of
from draftgate.study.stopping import StoppingRule
from draftgate.subjects.engine.arms import ORDINARY, free_arms
from draftgate.subjects.engine.target import open_certified
from draftgate.subjects.engine.timed_arms import ArmTimer, Visit, identity_findings

derive = identity_findings


def measure(job: Job) -> None:
    first = measured_runs(job.upstream("baseline_timing")).requests
    looks = Looks.declared(job, first)
    rule = StoppingRule(looks, first, prompts_of(job, "test"), job.setting("max_minutes", float))
    if not (prompts := rule.remaining()):
        raise Skip("no stratum is still open with both documents and time left")
    target = open_certified(job)
    arms = {arm.id: arm for arm in free_arms(job, target)}
    visits = [Visit(one, [[ORDINARY, arms[looks.arms[one.stratum]]]]) for one in prompts]
    ArmTimer(job, target, visits, job.setting("warmups", int)).run(rule.wants)
