"""Does each speculative server give the ordinary one's tokens, or differ only by rounding?"""

from draftgate.evidence.job import Job
from draftgate.subjects.server.gate.run import ServerGate
from draftgate.subjects.server.gate.verdict import verdict

derive = verdict


def measure(job: Job) -> None:
    ServerGate(job).run()
