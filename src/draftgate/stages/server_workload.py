"""Freeze the prompts of a server study, with the server's own template and tokens by default."""

from draftgate.evidence.tables import Table
from draftgate.experiment.fleet import Fleet
from draftgate.experiment.job import Job
from draftgate.experiment.timed_rows import Tokens
from draftgate.gates.server.cases import ECHO, WORD
from draftgate.settings.server import ORDINARY
from draftgate.stages.workload import Encoder, derive, freeze, local_encoder, read_workload

__all__ = ["derive", "measure"]

BUILT_IN = Table("built_in", Tokens)  # The gate's own prompts.
_LETTERS_A_TOKEN, _LONGEST_DRAFT = 4, 64


def measure(job: Job) -> None:
    prompts = read_workload(job)

    def freeze_with(encode: Encoder, context: int | None, unit: int = 1) -> None:
        # At the end of its context a server may stop a whole draft sooner than an ordinary one.
        room = context and max(1, context - job.settings("longest_output", int) - _LONGEST_DRAFT)
        freeze(job, prompts, encode, room, unit)
        job.write(BUILT_IN, [Tokens(encode(messages)) for messages in (ECHO, WORD)])

    if job.has_input("target"):
        freeze_with(*local_encoder(job))
        return
    with Fleet(job) as fleet:
        server = fleet.ordinary()
        freeze_with(
            lambda messages: server.connection.persist(lambda: server.encode(messages))[0],
            fleet.row(ORDINARY).context,
            1 if server.SHOWS_IDS else _LETTERS_A_TOKEN,
        )
