"""SD-1: time the controls and the sweep's finalists on the test split."""

from draftgate.drafters.function import FunctionDrafter
from draftgate.evidence.view import Evidence, Findings
from draftgate.settings.baseline import TimingSettings
from draftgate.stages.job import Job
from draftgate.stages.parts.arms import Arm, free_arms
from draftgate.stages.parts.engine import open_certified
from draftgate.stages.parts.finalists import Ranking
from draftgate.stages.parts.timed_arms import ArmTimer, Turns, identity_findings


def measure(job: Job) -> None:
    target, settings = open_certified(job), job.settings("timing", TimingSettings)
    arms, ranking = free_arms(job, target), Ranking(job)
    no_proposal = Arm("no_proposal", drafter=FunctionDrafter(lambda history, limit: []))

    def arms_for(stratum: str) -> list[Arm]:
        best_caps = ranking.of(stratum).drop_duplicates("drafter")
        finalists = set(best_caps["arm"].iloc[: settings.finalists])
        chosen = [arm for arm in arms if arm.id in finalists or arm.name in settings.every_cap]
        return [no_proposal, *chosen]

    turns = Turns(settings.warmups, settings.repeats, settings.generate_repeats)
    ArmTimer(job, target, arms_for, turns).run()


def derive(evidence: Evidence) -> Findings:
    return identity_findings(evidence)
