"""Does each speculative server give the ordinary one's tokens, or differ only by rounding?"""

from draftgate.experiment.job import Job
from draftgate.gates.server.run import ServerGate
from draftgate.gates.server.verdict import verdict

derive = verdict


def measure(job: Job) -> None:
    ServerGate(job).run()
