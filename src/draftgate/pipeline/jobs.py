"""Every stage of the protocol, in order, and the jobs that a study has of each."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from draftgate.errors import DraftgateError
from draftgate.evidence.names import NOT_IN_STUDY
from draftgate.pilot import jobs as pilot
from draftgate.pilot.served import jobs as served
from draftgate.prefix_cache import jobs as prefix_cache
from draftgate.settings.root import Config
from draftgate.study import jobs as shared
from draftgate.study.definition import JobDefinition
from draftgate.study.records import LeftOut
from draftgate.subjects.engine import jobs as engine
from draftgate.subjects.engine.on_target import target_input

if TYPE_CHECKING:
    from draftgate.subjects.server.jobs import ServerStudy


class _Study:
    def __init__(self, config: Config) -> None:
        self.config = config

    @cached_property
    def servers(self) -> "ServerStudy":
        from draftgate.subjects.server.jobs import ServerStudy  # Only this needs an HTTP client.

        return ServerStudy(self.config)

    def workload(self) -> Iterator[JobDefinition]:
        yield (
            self.servers.workload() if self.config.server.dialect else engine.workload(self.config)
        )

    def decision(self) -> Iterable[JobDefinition]:
        if self.config.server.dialect:
            return [self.servers.decision()]
        return (shared.own_subject if self.config.subject else engine.serving_decision)(self.config)


# A stage's jobs or, if the study lacks it, the reason.
_Jobs = Callable[[_Study], Iterable[JobDefinition] | str]


def _of_engine(jobs: Callable[[Config], Iterable[JobDefinition]]) -> _Jobs:
    def own(study: _Study) -> Iterable[JobDefinition] | str:
        if study.config.subject:
            return "a stage of our own engine, and this study has another subject"
        if study.config.server.dialect and not study.config.server.local_tokenizer:
            return "a stage of our own engine; with a server it needs server.local_tokenizer=true"
        return jobs(study.config)

    return own


def _of_pilot(
    on_engine: Callable[[Config], Iterable[JobDefinition]],
    on_server: Callable[[Config, "ServerStudy"], Iterable[JobDefinition]],
) -> _Jobs:
    def own(study: _Study) -> Iterable[JobDefinition] | str:
        if not (server := study.config.server).dialect:
            return _of_engine(on_engine)(study)
        if not study.servers.dialect.SHOWS_IDS:
            return f"a pilot needs token ids, which {server.dialect} does not show"
        if not server.pilot:
            return "with a server it needs the model's own weights; name them as target.model"
        try:
            target_input(study.config)
        except DraftgateError as error:  # The serving decision needs no weights.
            return f"it needs target.model, but {error}"
        return on_server(study.config, study.servers)

    return own


def _of_servers(jobs: Callable[["ServerStudy"], Iterable[JobDefinition]]) -> _Jobs:
    missing = "no server is configured; see server.dialect"
    return lambda study: jobs(study.servers) if study.config.server.dialect else missing


# A new stage is one more line. Each comes after those that it needs.
_STAGES: dict[tuple[str, ...], _Jobs] = {
    ("workload",): _Study.workload,
    ("verifier_gate",): _of_pilot(engine.verifier_gate, served.gates),
    ("stochastic_gate",): _of_engine(engine.stochastic_gate),
    ("lookup_baseline",): _of_engine(engine.lookup_baseline),
    ("server_gate",): _of_servers(lambda servers: [servers.gate()]),
    ("server_baseline",): _of_servers(lambda servers: servers.baseline()),
    ("serving_decision",): _Study.decision,
    ("prefix_cache_gate", "prefix_cache_bench"): _of_engine(prefix_cache.jobs),
    ("drafter_pilot", "go_no_go"): _of_pilot(pilot.jobs, served.jobs),
    ("serving",): _of_engine(engine.serving),
}
STAGES = tuple(stage for stages in _STAGES for stage in stages)


def definitions(config: Config) -> Iterator[JobDefinition]:
    study, module = _Study(config), f"study.{NOT_IN_STUDY}"
    for stages, jobs_of in _STAGES.items():
        if isinstance(jobs := jobs_of(study), str):
            lacking = [LeftOut(reason=jobs)]
            jobs = [JobDefinition(name=stage, module=module, settings=lacking) for stage in stages]
        yield from jobs
