"""SD-2: a shard of on-policy teacher data, whose histories hold the base NCM's own drafts."""

from draftgate.drafters.learned.file import load_learned
from draftgate.evidence.job import Job
from draftgate.pilot.teacher_shard import derive, teach

__all__ = ["derive", "measure"]


def measure(job: Job) -> None:
    file = job.upstream("train_drafter.ncm").folder / "drafter.safetensors"
    teach(job, lambda target: load_learned(file, target))
