"""Replay each schedule with speculation off and on, and check that greedy outputs agree."""

from draftgate.errors import EvidenceError
from draftgate.experiment.engine_load import EngineLoad, pair_findings
from draftgate.experiment.job import Job
from draftgate.experiment.target import certified_modes
from draftgate.settings.serving import TrafficSettings

derive = pair_findings


def measure(job: Job) -> None:
    if job.settings("serving", TrafficSettings).max_batch > 1 and "batch" not in certified_modes(
        job
    ):
        raise EvidenceError(
            "verifier_gate did not certify batches on this target; set serving.max_batch=1"
        )
    EngineLoad(job).run()
