"""Replay each schedule with speculation off and on, and check that greedy outputs agree."""

from draftgate.errors import EvidenceError
from draftgate.evidence.job import Job
from draftgate.settings.serving import TrafficSettings
from draftgate.subjects.engine.engine_load import EngineLoad, pair_findings
from draftgate.subjects.engine.target import certified_modes

derive = pair_findings


def measure(job: Job) -> None:
    if job.setting("serving", TrafficSettings).max_batch > 1 and "batch" not in certified_modes(
        job
    ):
        raise EvidenceError(
            "verifier_gate did not certify batches on this target; set serving.max_batch=1"
        )
    EngineLoad(job).run()
