"""A short closed loop, with speculation off and on: does the gain outlast a few clients?"""

from draftgate.experiment.engine_load import EngineLoad, pair_findings
from draftgate.experiment.job import Job, Skip
from draftgate.experiment.target import certified_modes
from draftgate.settings.serving import TrafficSettings

derive = pair_findings


def measure(job: Job) -> None:
    settings = job.settings("serving", TrafficSettings)
    if not settings.clients:
        raise Skip("decision.clients is null")
    if settings.max_batch > 1 and "batch" not in certified_modes(job):
        raise Skip("verifier_gate did not certify batches on this target")
    EngineLoad(job).run()
