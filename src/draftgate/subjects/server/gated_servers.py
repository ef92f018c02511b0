"""What the server gate leaves to the jobs after it."""

from draftgate.backends.protocol import Query
from draftgate.backends.servers.server import RequestOptions
from draftgate.evidence.job import Job
from draftgate.evidence.view import Evidence
from draftgate.study.prompts import Encoded, prompts_of, spread
from draftgate.study.timed_rows import WARM_UP_TOKENS, Tokens
from draftgate.subjects.server.fleet import Fleet
from draftgate.subjects.server.referee import Referee


def gate_prompts(evidence: Evidence, count: int) -> list[Encoded]:
    """From the train split if there is one, so that no server sees a prompt before its timing."""
    return spread(prompts_of(evidence, "train") or prompts_of(evidence, "tune"), count)


def passed_arms(evidence: Evidence) -> list[str]:
    arms = evidence.upstream("server_gate").manifest.summary["arms"]
    return [name for name, outcome in arms.items() if outcome in ("identical", "rounding")]


def gated_fleet(job: Job) -> tuple[Fleet, Referee]:
    gate = job.upstream("server_gate").manifest.summary
    warm = Query(job.upstream("workload").rows("built_in", Tokens)[0].tokens, WARM_UP_TOKENS)
    fleet = Fleet(
        job,
        together=gate["together"],
        warm_up=lambda one: one.exchange(warm, RequestOptions(stream=True)),
    )
    return fleet, Referee(fleet.ordinary, gate["limit"], shows_ids=fleet.dialect.SHOWS_IDS)
