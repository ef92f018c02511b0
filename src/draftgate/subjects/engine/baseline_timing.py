"""SD-1: time the sweep's finalists on the first test documents, and the controls on a few."""

import gc
from collections.abc import Sequence

from draftgate.backends.framework import GenerateBackend
from draftgate.drafters.function import FunctionDrafter
from draftgate.evidence.job import Job
from draftgate.measure.timer import Call, time_turn
from draftgate.study.audited import timed_findings
from draftgate.study.prompts import Encoded, prompts_of, spread
from draftgate.study.sample import Sample
from draftgate.study.timer import Visit, shortened, time_visits
from draftgate.subjects.engine.arms import GENERATE, ORDINARY, Arm
from draftgate.subjects.engine.ranking import Ranking
from draftgate.subjects.engine.records import BaselineJob
from draftgate.subjects.engine.subject import EngineSubject
from draftgate.subjects.engine.target import is_large, open_whole
from draftgate.targets.checkpoint import load_tokenizer

derive = timed_findings
_NO_PROPOSAL = Arm("no_proposal", drafter=FunctionDrafter(lambda history, limit: []))


def measure(job: Job) -> None:
    timing, sample = job.settings(BaselineJob).timing, Sample.of(job)
    test = {prompt.prompt_id: prompt for prompt in prompts_of(job, "test")}
    # Strata take turns, so that a drift of the machine is not read as a difference between them.
    ranks = sample.rank_of[sample.draw_of]
    prompts = [
        test[sample.prompts[place].prompt_id]
        for place in ranks.argsort(kind="stable")
        if ranks[place] < (timing.documents or len(test))
    ]
    subsample = spread(prompts, timing.subsample)
    by_generate = subsample[: timing.generate_subsample]
    apart: list[list[Call]] = []
    if is_large(job):
        apart = _time_generate_apart(job, by_generate, timing.generate_repeats)
        gc.collect()  # A model's parts refer to each other.
    subject, ranking = EngineSubject(job), Ranking(job)
    controls = [_NO_PROPOSAL.id]
    controls += [name for name, arm in subject.built.items() if arm.name in timing.every_cap]
    subject.built[_NO_PROPOSAL.id] = _NO_PROPOSAL

    def visit(prompt: Encoded) -> Visit:
        best_caps = ranking.of(prompt.stratum).drop_duplicates("drafter")
        paired = [ORDINARY.id, *best_caps["arm"].iloc[: timing.finalists]]
        if prompt not in subsample:
            return Visit([prompt], [paired])
        turns = [[*paired, *controls], *([*paired] for _ in range(1, timing.repeats))]
        if prompt in by_generate and apart:
            calls = {GENERATE.id: apart[by_generate.index(prompt)]}
            return Visit([prompt], turns, subsample=True, timed_apart=calls)
        for turn in turns[: timing.generate_repeats] if prompt in by_generate else ():
            turn.append(GENERATE.id)
        return Visit([prompt], turns, subsample=True)

    time_visits(subject, [visit(prompt) for prompt in prompts], timing.warmups)


def _time_generate_apart(job: Job, prompts: Sequence[Encoded], repeats: int) -> list[list[Call]]:
    """Before the engine is loaded, so that the two copies of a large model never meet."""
    asked = job.settings(BaselineJob)
    only = {GENERATE.id: GenerateBackend(open_whole(job), load_tokenizer(job.input("target")))}
    time_turn(only, shortened(prompts_of(job, "tune")[0].query(asked.decoding, asked.seed)), 0)
    return [
        [
            time_turn(only, prompt.query(asked.decoding, asked.seed, repeat), 0)[GENERATE.id]
            for repeat in range(repeats)
        ]
        for prompt in prompts
    ]
