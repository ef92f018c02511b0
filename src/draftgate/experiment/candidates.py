"""The pilot's trained drafters as arms."""

from dataclasses import dataclass

from draftgate.analysis.prediction import CostModel
from draftgate.analysis.ranking import TEACHER_NGRAMS
from draftgate.decoding.draft import (
    AnyDrafter,
)
from draftgate.drafters.auto import Auto
from draftgate.drafters.learned.base import LearnedDrafter
from draftgate.drafters.learned.file import load_learned
from draftgate.drafters.policies import with_policy
from draftgate.evidence.names import PILOT_PREFIX
from draftgate.experiment.arms import Arm, ngram_responses
from draftgate.experiment.job import Job, Skip
from draftgate.experiment.training import shard_files
from draftgate.targets.protocol import Target
from draftgate.training.drafting.shards import read_shard


@dataclass(frozen=True, slots=True)
class Entry:
    kind: str
    factor: str | None
    trained_by: str
    caps: list[int]
    tau: float
    shape: str


def trained_entries(job: Job) -> dict[str, Entry]:
    """The arms whose training was not skipped."""
    entries = job.settings("arms", dict[str, Entry])
    verdicts = {name: job.upstream(entry.trained_by).manifest for name, entry in entries.items()}
    trained = {name: entries[name] for name in entries if verdicts[name].verdict == "passed"}
    if not trained:
        raise Skip(next(iter(verdicts.values())).reason)
    return trained


def load_trained(job: Job, trained_by: str, target: Target, shape: str = "chain") -> LearnedDrafter:
    return load_learned(
        job.upstream(trained_by).folder / "drafter.safetensors", target, shape=shape
    )


def load_entry(job: Job, entry: Entry, target: Target) -> AnyDrafter:
    return with_policy(load_trained(job, entry.trained_by, target, entry.shape), tau=entry.tau)


def pilot_arms(job: Job, target: Target) -> list[Arm]:
    """Each candidate, and a control that has the teacher's text as n-grams but no training.

    Without that control, a merged candidate could take credit for what the text alone gives.
    """
    entries, costs = trained_entries(job), CostModel.frozen(job)
    responses = ngram_responses(job)
    responses += [
        one.outputs.tolist() for path in shard_files(job) for one in read_shard(path).streams
    ]

    def merged(name: str, learned: LearnedDrafter | None) -> Arm:
        # The adaptive width prices rows but not drafting, so a learned drafter keeps auto's floor.
        tree = Auto(responses, learned=learned) if learned else Auto(responses, floor=0)
        drafter = with_policy(tree, costs=costs.table)
        return Arm(name, costs.widest - 1, drafter)

    arms = [merged(TEACHER_NGRAMS, None)]
    for name, entry in entries.items():
        drafter = load_entry(job, entry, target)
        arms += [Arm(PILOT_PREFIX + name, cap, drafter) for cap in sorted(set(entry.caps))]
        if name in job.settings("merged", list[str]):
            arms.append(
                merged(f"{PILOT_PREFIX}{name}_merged", load_trained(job, entry.trained_by, target))
            )
    return arms
