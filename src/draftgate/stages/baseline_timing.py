"""SD-1: time the controls and the sweep's finalists on the test split."""

from draftgate.analysis.ranking import Ranking
from draftgate.drafters.function import FunctionDrafter
from draftgate.experiment.arms import Arm, free_arms
from draftgate.experiment.job import Job
from draftgate.experiment.target import open_certified
from draftgate.experiment.timed_arms import ArmTimer, Turns, identity_findings
from draftgate.settings.baseline import TimingSettings

derive = identity_findings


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
