"""SD-1: time the sweep's finalists on the first test documents, and the controls on a few."""

import gc

from draftgate.drafters.function import FunctionDrafter
from draftgate.evidence.job import Job
from draftgate.measure.timer import Call
from draftgate.settings.baseline import TimingSettings
from draftgate.study.prompts import Encoded, document_ranks, prompts_of, spread
from draftgate.subjects.engine.arms import GENERATE, ORDINARY, Arm, free_arms
from draftgate.subjects.engine.ranking import Ranking
from draftgate.subjects.engine.target import is_large, open_certified
from draftgate.subjects.engine.timed_arms import (
    ArmTimer,
    Visit,
    identity_findings,
    time_generate_alone,
)

derive = identity_findings


def measure(job: Job) -> None:
    timing, test = job.setting("timing", TimingSettings), prompts_of(job, "test")
    ranks = document_ranks(test)
    prompts = [one for one in test if ranks[one.prompt_id] < (timing.documents or len(test))]
    subsample = spread(prompts, timing.subsample)
    by_generate = subsample[: timing.generate_subsample] if timing.generate_repeats else []
    alone: list[list[Call]] = []
    if by_generate and is_large(job):
        alone = time_generate_alone(job, by_generate, min(timing.generate_repeats, timing.repeats))
        gc.collect()  # A model's parts refer to each other.
    target, ranking = open_certified(job), Ranking(job)
    arms = free_arms(job, target)
    controls = [Arm("no_proposal", drafter=FunctionDrafter(lambda history, limit: []))]
    controls += [arm for arm in arms if arm.name in timing.every_cap]

    def visit(prompt: Encoded) -> Visit:
        best_caps = ranking.of(prompt.stratum).drop_duplicates("drafter")
        finalists = set(best_caps["arm"].iloc[: timing.finalists])
        paired = [ORDINARY, *(arm for arm in arms if arm.id in finalists)]
        if prompt not in subsample:
            return Visit(prompt, [paired])
        turns = [[*paired, *controls], *([*paired] for _ in range(1, timing.repeats))]
        if prompt in by_generate and alone:
            return Visit(prompt, turns, subsample=True, generated=alone[by_generate.index(prompt)])
        if prompt in by_generate:
            for turn in turns[: timing.generate_repeats]:
                turn.append(GENERATE)
        return Visit(prompt, turns, subsample=True)

    # Strata take turns, so that a drift of the machine is not read as a difference between them.
    prompts.sort(key=lambda prompt: ranks[prompt.prompt_id])
    ArmTimer(job, target, [visit(prompt) for prompt in prompts], timing.warmups).run()
