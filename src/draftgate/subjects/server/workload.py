"""Freeze the prompts of a server study, with the server's own template and tokens by default."""

import contextlib

from draftgate.backends.protocol import Query
from draftgate.backends.servers.server import RequestOptions
from draftgate.evidence.job import Job
from draftgate.evidence.tables import Table
from draftgate.settings.server import ORDINARY
from draftgate.study.freezing import Freezer, Room, local_encoder
from draftgate.study.intake import read_workload
from draftgate.study.timed_rows import Tokens
from draftgate.study.workload import derive
from draftgate.subjects.server.fleet import Fleet
from draftgate.subjects.server.gate.cases import ECHO, WORD
from draftgate.subjects.server.records import OutputRoom
from draftgate.workloads.chats import LETTERS_A_TOKEN
from draftgate.workloads.encode import Encoder

__all__ = ["derive", "measure"]

BUILT_IN = Table("built_in", Tokens)  # The gate's own prompts.
_LONGEST_DRAFT = 64


def measure(job: Job) -> None:
    (log, bounds), unit = read_workload(job), 1
    encoder: Encoder
    with Fleet(job) if "servers" in job.ingredients.settings else contextlib.nullcontext() as fleet:
        if fleet and not job.has_input("target"):
            encoder, context = fleet.ordinary(), fleet.row(ORDINARY).context
            unit = 1 if fleet.dialect.SHOWS_IDS else LETTERS_A_TOKEN
        else:
            encoder, context = local_encoder(job)

        def reply(prompt: list[int], budget: int) -> str:
            return (
                fleet.ordinary().exchange(Query(prompt, budget), RequestOptions()).seen.text
                if fleet
                else ""
            )

        job.write(BUILT_IN, [Tokens(encoder.encode(prompt)) for prompt in (ECHO, WORD)])
        # At the end of its context a server may stop a whole draft sooner than an ordinary one.
        request = context and max(2, context - _LONGEST_DRAFT)
        prompt = request and max(1, request - job.settings(OutputRoom).longest_output)
        Freezer(job, encoder, Room(prompt=prompt, request=request, unit=unit), reply).freeze(
            log, bounds
        )
