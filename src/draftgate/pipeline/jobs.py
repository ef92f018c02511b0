"""Every job of the protocol, in order."""

from collections.abc import Iterator, Sequence

from draftgate.evidence.names import NOT_IN_STUDY, STAGES
from draftgate.pilot import jobs as pilot
from draftgate.prefix_cache import jobs as prefix_cache
from draftgate.settings.root import Config
from draftgate.study.definition import JobDefinition
from draftgate.subjects.engine import jobs as baseline
from draftgate.subjects.engine import serving_jobs as serving

_SERVER_STAGES = ("server_gate", "server_baseline")


def definitions(config: Config) -> Iterator[JobDefinition]:
    """Each job comes after those that it needs."""
    if not config.server.dialect:
        yield baseline.workload(config)
        yield from _left_out(_SERVER_STAGES, "no server is configured; see server.dialect")
        yield from _engine_jobs(config)
        return
    from draftgate.subjects.server.jobs import ServerStudy  # Only this needs an HTTP client.

    study = ServerStudy(config)
    yield study.workload()
    yield from study.jobs()
    if config.server.local_tokenizer:
        yield from (j for j in _engine_jobs(config) if "serving_decision" not in (j.name, j.stage))
    else:
        others = [one for one in STAGES[1:] if one not in (*_SERVER_STAGES, "serving_decision")]
        reason = "a stage of our own engine; with a server it needs server.local_tokenizer=true"
        yield from _left_out(others, reason)


def _left_out(stages: Sequence[str], reason: str) -> Iterator[JobDefinition]:
    for stage in stages:
        yield JobDefinition(
            name=stage, module=f"study.{NOT_IN_STUDY}", settings=[{"reason": reason}]
        )


def _engine_jobs(config: Config) -> Iterator[JobDefinition]:
    yield baseline.verifier_gate(config)
    yield baseline.stochastic_gate(config)
    yield from baseline.lookup_baseline(config)
    yield from serving.decision(config)
    yield from prefix_cache.jobs(config)
    yield from pilot.jobs(config)
    yield from serving.jobs(config)
