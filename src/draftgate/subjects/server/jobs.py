"""The jobs of a server study, and what identifies each server in their keys."""

import contextlib
import json
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from draftgate.backends.servers.command import Command, model_files
from draftgate.backends.servers.flags import draft_models, without_speculation
from draftgate.backends.servers.running import (
    close_server,
    dialect_of,
    identify,
    is_local,
    open_server,
)
from draftgate.errors import ConfigError, ServerError
from draftgate.evidence.hashing import write_text
from draftgate.evidence.records import Record
from draftgate.settings.root import Config
from draftgate.settings.secrets import restored
from draftgate.settings.server import ORDINARY, YOURS, ClientSettings, Endpoint, ServerSettings
from draftgate.study.definition import TABLE_LIBRARIES, JobDefinition
from draftgate.study.inputs import local_input
from draftgate.study.jobs import Chain, workload
from draftgate.subjects.server.records import (
    Gate,
    GateJob,
    InBlocks,
    OnServers,
    SearchSettings,
    ServerBaseline,
)

_LIBRARIES = (*TABLE_LIBRARIES, "httpx2", "jsonschema")
_PROBE_S = 5.0
_WEIGHTS = (".gguf", ".safetensors")


class ServerStudy:
    def __init__(self, config: Config) -> None:
        self._config, settings = config, config.server
        self._dialect = dialect_of(settings)
        reuse = config.decoding.prompt_reuse
        self._client = ClientSettings(
            dialect=settings.dialect,
            model=settings.model,
            reuse=reuse,
            max_output_tokens=settings.max_output_tokens,
        )
        if not self._dialect.SHOWS_IDS and settings.local_tokenizer:
            raise ConfigError(
                f"{settings.dialect} shows no ids for server.local_tokenizer to match"
            )
        self._presets = self._preset_arms(settings)
        self._ordinary, yours = _parted(settings.ordinary)
        given = {ORDINARY: self._ordinary, **yours, **settings.given_arms, **self._presets}
        self._search = self._search_settings(settings)
        self._servers = {name: self._resolved(name, one) for name, one in given.items()}
        self._identities: dict[str, str] = {}
        self._files = {name: self._local_files(name, one) for name, one in self._servers.items()}
        for model in self._search.draft_models:
            self._files[model] = model_files(str(_beside(settings, model)))
        loads = dict.fromkeys([*config.decision.loads, *settings.clients])
        self._chain = Chain(
            config=config,
            subject="draftgate.subjects.server.subject.ServerSubject",
            equipped=lambda job: self._on_servers(
                job,
                self._servers,
                InBlocks(block=settings.block, warm_requests=settings.warm_requests),
            ),
            warmups=None,
            clients=[count for count in loads if count > 1] if config.decision.loads else [],
            chosen_by="server_sweep",
            timed_by="server_timing",
            loaded_by="server_load",
            stage=ServerBaseline.JOB,
            minutes=config.study.minutes,
        )

    def workload(self) -> JobDefinition:
        own = workload(self._config, encodes=self._config.server.local_tokenizer)
        return self._on_servers(replace(own, module="subjects.server.workload"), [ORDINARY])

    def gate(self) -> JobDefinition:
        config = self._config
        settings = GateJob(
            seed=config.seed,
            decoding=config.decoding,
            gate=config.server.gate,
            together=config.server.together,
            presets=[*self._presets],
            unhashed=[
                name
                for name in self._servers
                if not any(
                    file.is_dir() or file.suffix.lower() in _WEIGHTS for file in self._files[name]
                )
            ],
        )
        job = JobDefinition(name=Gate.JOB, module="subjects.server.server_gate", timed=True)
        return self._on_servers(job, self._servers, settings, self._search)

    def baseline(self) -> Iterator[JobDefinition]:
        chain = self._chain
        yield chain.timed(chain.chosen_by, "subjects.server.server_sweep")
        yield from chain.measurements()
        yield JobDefinition(
            name=ServerBaseline.JOB, module="subjects.server.baseline", settings=[chain.deciding]
        )

    def decision(self) -> JobDefinition:
        """With `server.local_tokenizer`, the study has these jobs of our own engine too."""
        return self._chain.decision(without=["draft_sweep", "lookup_baseline"])

    def _on_servers(
        self, job: JobDefinition, names: Collection[str], *more: Record
    ) -> JobDefinition:
        servers = OnServers(
            client=self._client,
            servers={name: self._servers[name] for name in names},
            identities={name: one for name, one in self._identities.items() if name in names},
        )
        drafters = self._search.draft_models if job.name != "workload" else []
        files = dict.fromkeys(file for name in (*names, *drafters) for file in self._files[name])
        inputs = {
            f"server.{number}.{file.name}": local_input("folder" if file.is_dir() else "file", file)
            for number, file in enumerate(files, 1)
        }
        return replace(
            job,
            settings=[*job.settings, *more, servers],
            inputs={**job.inputs, **inputs},
            classes=[self._config.server.dialect_class],
            libraries=_LIBRARIES,
        )

    def _preset_arms(self, settings: ServerSettings) -> dict[str, Endpoint]:
        known, names = self._dialect.PRESETS, settings.presets or []
        if unknown := set(names) - known.keys():
            choices = ", ".join(known) or "none"
            raise ConfigError(f"server.presets: no {min(unknown)}; the dialect has {choices}")
        return {name: Endpoint(flags=known[name]) for name in names if name not in settings.arms}

    def _search_settings(self, settings: ServerSettings) -> SearchSettings:
        models, command = settings.draft_models, settings.ordinary.command or ""
        if models and not self._dialect.METHODS:
            raise ConfigError(f"server.draft_model: {settings.dialect} has no flags for one")
        for model in models:
            if model.lower().endswith(".gguf") and not _beside(settings, model).is_file():
                raise ConfigError(f"server.draft_model: there is no file {model}")
        if settings.presets is None and not settings.given_arms and self._dialect.PRESETS:
            yours = [one for one in draft_models(command) if _beside(settings, one).exists()]
            models, clients = [*dict.fromkeys([*models, *yours])], self._config.decision.clients
            return SearchSettings(searches=True, draft_models=models, clients=clients or 1)
        speculates = self._ordinary != settings.ordinary
        if not (models or speculates or self._presets or settings.given_arms):
            raise ConfigError(
                "there is no speculative server; add one, as server.arms.NAME.command=..."
            )
        return SearchSettings(draft_models=models)

    def _resolved(self, name: str, given: Endpoint) -> Endpoint:
        place = {"command": self._ordinary.command, "url": self._ordinary.url}
        endpoint = given if given.command or given.url else given.model_copy(update=place)
        drafter_may = name != ORDINARY and (
            endpoint.url or not self._dialect.forgets(endpoint.line)
        )
        cache_may = self._client.reuse or not self._dialect.SHOWS_IDS
        remembers = bool(drafter_may or cache_may) if given.remembers is None else given.remembers
        return endpoint.model_copy(update={"remembers": remembers})

    def _local_files(self, name: str, endpoint: Endpoint) -> list[Path]:
        if not endpoint.url:
            command = Command.of(endpoint, self._config.server.directory)
            return [*command.build_files(self._dialect.BUILD_FILES), *command.named_files()]
        self._identities[name], model = self._probe(name, endpoint)
        return model_files(model) if is_local(endpoint) and Path(model).is_absolute() else []

    def _probe(self, name: str, endpoint: Endpoint) -> tuple[str, str]:
        """Its identity and its model. While it is down, those that it had when it last answered."""
        record, known = self._config.results / "servers.json", {}
        with contextlib.suppress(OSError, ValueError):
            known = json.loads(record.read_bytes())
        brief = {"timeout_s": _PROBE_S, "start_timeout_s": 0.0}
        connecting = self._config.server.model_copy(update=brief)
        with contextlib.suppress(ServerError):
            server = open_server(name, endpoint, self._client, connecting, record)
            try:
                said, identity = identify(server, endpoint)
            finally:
                close_server(server)
            if known.get(endpoint.url) != [identity, said.model]:
                known[endpoint.url] = [identity, said.model]
                write_text(record, json.dumps(known, indent=1))
        identity, model = known.get(endpoint.url, ["unreached", ""])
        return identity, model


def _parted(given: Endpoint) -> tuple[Endpoint, dict[str, Endpoint]]:
    """The ordinary server and, if the user's command speculates, that command as an arm."""
    command = restored(given.command or "")
    if (plain := without_speculation(command)) == command:
        return given, {}
    return Endpoint.model_validate(given.model_dump() | {"command": plain}), {YOURS: given}


def _beside(settings: ServerSettings, model: str) -> Path:
    return Path(settings.directory or "").expanduser() / Path(model).expanduser()
