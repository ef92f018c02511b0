"""Start the server with a head of random weights, before any is trained."""

import tempfile
from pathlib import Path

import torch

from draftgate.backends.protocol import Query
from draftgate.backends.servers.checkpoints import Kind, read_checkpoint
from draftgate.drafters.learned.eagle import EagleDrafter
from draftgate.drafters.learned.eagle_model import default_layers
from draftgate.evidence.job import Job
from draftgate.pilot.served.arms import SINGLE, why_not_started
from draftgate.pilot.served.export import write_for_server
from draftgate.settings.server import ORDINARY
from draftgate.study.timed_rows import WARM_UP_TOKENS
from draftgate.subjects.server.fleet import Fleet
from draftgate.subjects.server.gate.cases import ECHOED
from draftgate.training.drafting.eagle import untrained_head

_DRAFTABLE = 1024


def why_no_head(job: Job) -> str:
    """Empty if it answers with one, or if it is reached by URL, whose user may load one later."""
    query = Query.of(ECHOED.with_budget(WARM_UP_TOKENS))
    if not (head := _random_head(job)):
        return ""
    with (
        tempfile.TemporaryDirectory(dir=job.folder) as scratch,
        Fleet(job, warm_up=lambda server: server.answer(query)) as fleet,
    ):
        dialect, folder = fleet.dialect, Path(scratch).resolve()
        if fleet.endpoints[ORDINARY].url or Kind.EAGLE3 not in dialect.METHODS:
            return ""
        folder.chmod(0o755)  # A container may run as another user.
        write_for_server(folder / dialect.HEAD_FILE, head)
        flags = dialect.draft_flags(Kind.EAGLE3, str(fleet.shown(folder) / dialect.HEAD_FILE), 1)
        fleet.add(SINGLE, flags, reads=folder)
        return why_not_started(fleet, SINGLE)


def _random_head(job: Job) -> EagleDrafter | None:
    """From the target's sizes alone, since its weights would take memory from the server."""
    own = read_checkpoint(str(job.input("target")), Path())
    if not (own and own.layers and own.width and own.vocabulary):
        return None
    tokens, width = torch.arange(min(own.vocabulary, _DRAFTABLE)), own.width
    model = untrained_head(default_layers(own.layers), own.vocabulary, width, tokens)
    return EagleDrafter(model.requires_grad_(False), lambda ids: torch.ones(len(ids), width))
