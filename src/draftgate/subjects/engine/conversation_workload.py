"""Freeze the prompts with their later turns. The target's greedy answers are their history."""

from draftgate.decoding.loop import generate
from draftgate.evidence.job import Job
from draftgate.study import workload
from draftgate.subjects.engine.target import open_target
from draftgate.workloads.records import Prompt

derive = workload.derive


def measure(job: Job) -> None:
    target = open_target(job)

    def reply(_: Prompt, prompt: list[int], budget: int) -> str:
        tokens = generate(target, prompt, budget).tokens
        return str(target.tokenizer.decode(tokens, skip_special_tokens=True))

    workload.measure(job, reply)
