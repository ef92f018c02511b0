"""Start the server with a head of random weights, before any is trained."""

import tempfile
from pathlib import Path

import torch

from draftgate.backends.protocol import Query
from draftgate.backends.servers.checkpoints import Kind
from draftgate.drafters.learned.eagle import EagleDrafter
from draftgate.drafters.learned.eagle_model import default_layers
from draftgate.evidence.job import Job
from draftgate.pilot.served.arms import SINGLE, why_not_started
from draftgate.pilot.served.export import write_for_server
from draftgate.settings.server import ORDINARY
from draftgate.study.timed_rows import WARM_UP_TOKENS
from draftgate.subjects.engine.target import open_target
from draftgate.subjects.server.fleet import Fleet
from draftgate.subjects.server.gate.cases import ECHOED
from draftgate.targets.protocol import anatomy_of
from draftgate.training.drafting.eagle import untrained_head

_DRAFTABLE = 1024


def why_no_head(job: Job) -> str:
    """Empty if it answers with one, or if it is reached by URL, whose user may load one later."""
    query = Query.of(ECHOED.with_budget(WARM_UP_TOKENS))
    with (
        tempfile.TemporaryDirectory(dir=job.folder) as scratch,
        Fleet(job, warm_up=lambda server: server.answer(query)) as fleet,
    ):
        dialect, folder = fleet.dialect, Path(scratch).resolve()
        if fleet.endpoints[ORDINARY].url or Kind.EAGLE3 not in dialect.METHODS:
            return ""
        folder.chmod(0o755)  # A container may run as another user.
        write_for_server(folder / dialect.HEAD_FILE, _random_head(job))
        flags = dialect.draft_flags(Kind.EAGLE3, str(fleet.shown(folder) / dialect.HEAD_FILE), 1)
        fleet.add(SINGLE, flags, reads=folder)
        return why_not_started(fleet, SINGLE)


def _random_head(job: Job) -> EagleDrafter:
    anatomy = anatomy_of(target := open_target(job))
    size, layers = target.info.vocab_size, default_layers(anatomy.layers)
    model = untrained_head(layers, size, anatomy.width, torch.arange(min(size, _DRAFTABLE)))
    return EagleDrafter(model.requires_grad_(False), anatomy.embed, "chain")
