"""Refuse, before anything is trained, a checkpoint that shows itself not to be the server's."""

from datetime import date
from pathlib import Path

from draftgate.backends.servers.checkpoints import read_checkpoint
from draftgate.errors import ConfigError, InputError
from draftgate.evidence.job import Job
from draftgate.evidence.view import Evidence, Findings
from draftgate.study.records import Workload, WorkloadJob
from draftgate.subjects.server.fleet import Fleet
from draftgate.subjects.server.gate.cases import ECHO, shares_ids
from draftgate.subjects.server.search.discovery import Discovery
from draftgate.targets.checkpoint import load_tokenizer
from draftgate.workloads.encode import LocalEncoder

_WRONG = "target.model is not the model that the server runs"


def measure(job: Job) -> None:
    if (tokenizer := load_tokenizer(job.input("target"))) is None:
        raise InputError("target.model has no tokenizer files")
    today = job.upstream(Workload.JOB).settings(WorkloadJob).workload.date
    with Fleet(job) as fleet:
        echo = LocalEncoder(tokenizer, date.fromisoformat(today)).encode(ECHO)
        if not shares_ids(fleet.ordinary(), echo):
            raise ConfigError(f"{_WRONG}: its tokenizer gives other ids")
        served = Discovery(fleet, []).target
    own = read_checkpoint(str(job.input("target")), Path())
    if own and served and own.width and (served.width or own.width) != own.width:
        raise ConfigError(f"{_WRONG}: its hidden size is {own.width}, and not {served.width}")


def derive(_: Evidence) -> Findings:
    return Findings("passed", "neither its token ids nor its width tell it from the server's model")
