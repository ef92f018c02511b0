"""SD-1: time the sweep's finalists on the first test documents, and the controls on a few."""

from draftgate.analysis.ranking import Ranking
from draftgate.drafters.function import FunctionDrafter
from draftgate.experiment.arms import GENERATE, ORDINARY, Arm, free_arms
from draftgate.experiment.job import Job
from draftgate.experiment.prompts import Encoded, document_ranks, prompts_of, spread
from draftgate.experiment.target import open_certified
from draftgate.experiment.timed_arms import ArmTimer, Visit, identity_findings
from draftgate.settings.baseline import TimingSettings

derive = identity_findings


def measure(job: Job) -> None:
    target, timing = open_certified(job), job.settings("timing", TimingSettings)
    arms, ranking, test = free_arms(job, target), Ranking(job), prompts_of(job, "test")
    ranks = document_ranks(test)
    prompts = [one for one in test if ranks[one.prompt_id] < (timing.documents or len(test))]
    subsample = spread(prompts, timing.subsample)
    controls = [Arm("no_proposal", drafter=FunctionDrafter(lambda history, limit: []))]
    controls += [arm for arm in arms if arm.name in timing.every_cap]

    def visit(prompt: Encoded) -> Visit:
        best_caps = ranking.of(prompt.stratum).drop_duplicates("drafter")
        finalists = set(best_caps["arm"].iloc[: timing.finalists])
        paired = [ORDINARY, *(arm for arm in arms if arm.id in finalists)]
        if prompt not in subsample:
            return Visit(prompt, [paired])
        turns = [[*paired, *controls], *([*paired] for _ in range(1, timing.repeats))]
        if prompt in subsample[: timing.generate_subsample]:
            for turn in turns[: timing.generate_repeats]:
                turn.append(GENERATE)
        return Visit(prompt, turns, subsample=True)

    # Strata take turns, so that a drift of the machine is not read as a difference between them.
    prompts.sort(key=lambda prompt: ranks[prompt.prompt_id])
    ArmTimer(job, target, [visit(prompt) for prompt in prompts], timing.warmups).run()
