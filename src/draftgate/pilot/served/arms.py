"""The ways in which the server can draft with the head, each as an arm of its own."""

import contextlib
import shlex
from collections.abc import Callable, Iterator, Sequence

from draftgate.backends.servers.checkpoints import Kind
from draftgate.backends.servers.flags import Drafting, drafting_of, methods_in
from draftgate.backends.servers.server import Server
from draftgate.backends.servers.settings import Setting
from draftgate.errors import ServerError
from draftgate.evidence.job import Job
from draftgate.evidence.names import PILOT_PREFIX
from draftgate.evidence.view import Evidence
from draftgate.pilot.contest import curve_point
from draftgate.pilot.served.records import BASE, WHOLE, ExportJob, Heads, Tried
from draftgate.settings.server import ORDINARY
from draftgate.study.verdicts import Decision
from draftgate.subjects.server.fleet import Fleet
from draftgate.subjects.server.gate.records import Setup
from draftgate.subjects.server.records import Gate

_LENGTHS, _VARIED = (1, 3, 5), 3
SINGLE = f"{PILOT_PREFIX}{BASE}_{min(_LENGTHS)}"
_OF_CURVE = max(_LENGTHS)  # The longest draft gains most from a better head, and so hides nothing.


def tried(job: Evidence, dialect: type[Server], path_of: Callable[[str], str]) -> Iterator[Tried]:
    """`path_of` gives the head of each training, as the server is to find it."""

    def plain(trained_by: str, length: int) -> Setting:
        name = curve_point(PILOT_PREFIX + BASE, trained_by)
        flags = dialect.draft_flags(Kind.EAGLE3, path_of(trained_by), length)
        return Setting(f"{name}_{length}", Kind.EAGLE3, flags, length, None, name)

    for trained_by in reversed(job.summary_of(Heads).teacher_tokens):
        for length in _LENGTHS if trained_by == WHOLE else [_OF_CURVE]:
            one = plain(trained_by, length)
            yield Tried(one.name, trained_by, one.flags, on_curve=length == _OF_CURVE)
    for one in dialect.variants(plain(WHOLE, _VARIED), _lookup(job.summary_of(Decision))):
        yield Tried(one.name, WHOLE, one.flags, is_variant=True)


def _lookup(decision: Decision) -> Setting | None:
    """The server's chosen arm, if a head could draft beside it."""
    flags = (decision.launch and decision.launch.flags) or ""
    if drafting_of(flags) is not Drafting.NO_MODEL or len(methods := methods_in(flags)) != 1:
        return None
    method = methods.pop()
    return Setting(decision.arm, method, flags) if shlex.split(flags)[1:2] == [method] else None


def add_heads(job: Job, fleet: Fleet) -> None:
    exported = job.upstream(Heads.JOB)
    folder, file = exported.folder.resolve(), exported.settings(ExportJob).head_file
    seen_at = fleet.shown(folder)
    for one in tried(job, fleet.dialect, lambda trained_by: str(seen_at / trained_by / file)):
        fleet.add(one.arm, one.flags, reads=folder)


def fit_together(job: Job, arms: Sequence[str]) -> bool:
    (setup,) = job.upstream(Gate.JOB).rows("setup", Setup)
    return len(arms) <= setup.room + 1


def why_not_started(fleet: Fleet, arm: str) -> str:
    """Empty if it starts. The flags are blamed only if it fails twice, and the ordinary one not."""
    with contextlib.suppress(ServerError):
        fleet.server(arm)
        return ""
    for name in (arm, ORDINARY):  # It may have died on its first request.
        fleet.release(name)
    fleet.ordinary()
    try:
        fleet.server(arm)
    except ServerError as error:
        return error.cause or str(error)
    return ""
