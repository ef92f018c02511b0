"""A short closed loop, with speculation off and on: does the gain outlast a few clients?"""

from draftgate.evidence.job import Job, Skip
from draftgate.settings.serving import TrafficSettings
from draftgate.subjects.engine.engine_load import EngineLoad, pair_findings
from draftgate.subjects.engine.target import certified_modes

derive = pair_findings


def measure(job: Job) -> None:
    settings = job.setting("serving", TrafficSettings)
    if not settings.clients:
        raise Skip("decision.clients is null")
    if settings.max_batch > 1 and "batch" not in certified_modes(job):
        raise Skip("verifier_gate did not certify batches on this target")
    EngineLoad(job).run()
