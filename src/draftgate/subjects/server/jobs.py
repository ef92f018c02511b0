"""The jobs of a server study, and what identifies each server in their keys."""

import contextlib
import json
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from draftgate.backends.servers.command import Command, added_flags
from draftgate.backends.servers.flags import draft_models, without_speculation
from draftgate.backends.servers.footprint import Footprint, footprint, identity_of, model_files
from draftgate.backends.servers.hub import hub_commit
from draftgate.backends.servers.running import (
    close_server,
    dialect_of,
    identify,
    is_local,
    open_server,
)
from draftgate.errors import ConfigError, ServerError, UnreachedError
from draftgate.evidence.hashing import write_text
from draftgate.evidence.records import Record
from draftgate.settings.root import Config
from draftgate.settings.secrets import restored
from draftgate.settings.server import ORDINARY, YOURS, ClientSettings, Endpoint, ServerSettings
from draftgate.study.definition import TABLE_LIBRARIES, JobDefinition
from draftgate.study.inputs import local_input
from draftgate.study.jobs import Chain, workload
from draftgate.study.records import HeadroomJob
from draftgate.subjects.server.hidden import HiddenFiles
from draftgate.subjects.server.records import (
    Check,
    CheckJob,
    Gate,
    GateJob,
    InBlocks,
    OnServers,
    SearchSettings,
    ServerBaseline,
)

_LIBRARIES = (*TABLE_LIBRARIES, "httpx2", "jsonschema")
_PROBE_S = 5.0
_UNKNOWN = "unknown"  # No job can pass with this identity, so no evidence has it.


class ServerStudy:
    def __init__(self, config: Config) -> None:
        self._config, settings = config, config.server
        self.dialect = dialect_of(settings)
        reuse = config.decoding.prompt_reuse
        self._client = ClientSettings(
            dialect=settings.dialect,
            model=settings.model,
            reuse=reuse,
            max_output_tokens=settings.max_output_tokens,
        )
        if not self.dialect.SHOWS_IDS and settings.local_tokenizer:
            raise ConfigError(
                f"{settings.dialect} shows no ids for server.local_tokenizer to match"
            )
        self._presets = self._preset_arms(settings)
        self._ordinary, yours = parted(settings.ordinary)
        given = {ORDINARY: self._ordinary, **yours, **settings.given_arms, **self._presets}
        self._search = self._search_settings(settings)
        self._servers = {name: self._resolved(name, one) for name, one in given.items()}
        self._identities: dict[str, str] = {}
        self._replaced: dict[str, dict[str, str]] = {}
        self._unreached: list[str] = []
        self._footprints = {name: self._footprint(name, one) for name, one in self._servers.items()}
        for model in self._search.draft_models:
            command = Command.of(self._ordinary, settings.directory)
            commit = hub_commit(command, model, None, may_ask=True)
            commits = {} if commit is None else {model: commit}
            self._footprints[model] = Footprint(model_files(self._on_host(model)), False, commits)
        loads = dict.fromkeys([*config.decision.loads, *settings.clients])
        self.chain = Chain(
            config=config,
            subject="draftgate.subjects.server.subject.ServerSubject",
            equipped=lambda job: self.on_servers(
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
        return self.on_servers(replace(own, module="subjects.server.workload"), [ORDINARY])

    def gate(self, *, brief: bool = False) -> JobDefinition:
        config = self._config
        settings = GateJob(
            seed=config.seed,
            decoding=config.decoding,
            gate=config.server.gate,
            together=config.server.together,
            presets=[*self._presets],
            brief=brief,
            unhashed=[name for name in self._servers if not self._footprints[name].has_model],
        )
        job = JobDefinition(name=Gate.JOB, module="subjects.server.server_gate", timed=True)
        return self.on_servers(job, self._servers, settings, self._search)

    def check(self, old: Endpoint | None, tolerance: float) -> JobDefinition:
        """The last job to be defined: an `old` build adds a server for each arm."""
        bases = dict.fromkeys([*self._servers][1:], ORDINARY)
        for arm in bases if old else ():
            assert old
            bases[arm] = name = f"{arm} (old)"
            self._servers[name] = self._resolved(name, self._as_before(self._servers[arm], old))
            self._footprints[name] = self._footprint(name, self._servers[name])
        most_cores = self._config.decision.max_contention
        asked = CheckJob(bases=bases, tolerance=tolerance, max_contention=most_cores)
        return self.chain.timed(Check.JOB, "subjects.server.server_check", asked)

    def _as_before(self, arm: Endpoint, old: Endpoint) -> Endpoint:
        """The old command gets the arm's flags, unless it speculates as it is."""
        is_plain = old.command and parted(old)[0] == old
        flags = added_flags(self._ordinary, arm) or added_flags(parted(arm)[0], arm)
        flags = flags if is_plain else None
        return arm.model_copy(
            update={
                "command": old.command,
                "url": old.url,
                "flags": flags or None,
                "remembers": None,
            }
        )

    def baseline(self) -> Iterator[JobDefinition]:
        chain = self.chain
        yield chain.timed(chain.chosen_by, "subjects.server.server_sweep")
        yield from chain.measurements()
        yield JobDefinition(
            name=ServerBaseline.JOB, module="subjects.server.baseline", settings=[chain.deciding]
        )

    def decision(self) -> JobDefinition:
        """With `server.local_tokenizer`, the study has these jobs of our own engine too."""
        training = HeadroomJob(min_gain=self._config.pilot.plan.min_gain)
        return self.chain.decision(training, without=["draft_sweep", "lookup_baseline"])

    def on_servers(
        self, job: JobDefinition, names: Collection[str], *more: Record
    ) -> JobDefinition:
        drafters = self._search.draft_models if job.timed else []
        footprints = [self._footprints[name] for name in (*names, *drafters)]
        servers = OnServers(
            client=self._client,
            servers={name: self._servers[name] for name in names},
            identities={
                name: one for name, one in self._identities.items() if one and name in names
            },
            commits={model: commit for one in footprints for model, commit in one.commits.items()},
            replaced={name: self._replaced[name] for name in names if name in self._replaced},
        )
        files = dict.fromkeys(file for one in footprints for file in one.files)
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
            unreached=self._unreached,
        )

    def _preset_arms(self, settings: ServerSettings) -> dict[str, Endpoint]:
        known, names = self.dialect.PRESETS, settings.presets or []
        if unknown := set(names) - known.keys():
            choices = ", ".join(known) or "none"
            raise ConfigError(f"server.presets: no {min(unknown)}; the dialect has {choices}")
        return {name: Endpoint(flags=known[name]) for name in names if name not in settings.arms}

    def _search_settings(self, settings: ServerSettings) -> SearchSettings:
        models, command = settings.draft_models, settings.ordinary.command or ""
        if models and not self.dialect.METHODS:
            raise ConfigError(f"server.draft_model: {settings.dialect} has no flags for one")
        for model in models:
            if model.lower().endswith(".gguf") and not model_files(self._on_host(model)):
                raise ConfigError(f"server.draft_model: there is no file {model} for the server")
        if settings.presets is None and not settings.given_arms and self.dialect.PRESETS:
            yours = [one for one in draft_models(command) if model_files(self._on_host(one))]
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
        drafter_may = name != ORDINARY and (endpoint.url or not self.dialect.forgets(endpoint.line))
        cache_may = self._client.reuse or not self.dialect.SHOWS_IDS
        remembers = bool(drafter_may or cache_may) if given.remembers is None else given.remembers
        return endpoint.model_copy(update={"remembers": remembers})

    def _on_host(self, model: str) -> Path | None:
        return Command.of(self._ordinary, self._config.server.directory).on_host(model)

    def _footprint(self, name: str, endpoint: Endpoint) -> Footprint:
        if not endpoint.url:
            command = Command.of(endpoint, self._config.server.directory)
            found = footprint(command, self.dialect)
            self._identities[name] = identity_of(command, self.dialect)
            if changes := HiddenFiles(self._config.results, endpoint).changes():
                self._replaced[name] = changes
            return found
        self._identities[name], model = self._probe(name, endpoint)
        files = model_files(model) if is_local(endpoint) and Path(model).is_absolute() else []
        return Footprint(files, has_model=bool(files))

    def _probe(self, name: str, endpoint: Endpoint) -> tuple[str, str]:
        """Its identity and its model. While it is down, those that it had when it last answered."""
        record, known = self._config.results / "servers.json", {}
        with contextlib.suppress(OSError, ValueError):
            known = json.loads(record.read_bytes())
        brief = {"timeout_s": _PROBE_S, "start_timeout_s": 0.0}
        connecting = self._config.server.model_copy(update=brief)
        try:
            server = open_server(name, endpoint, self._client, connecting, record)
            try:
                said, identity = identify(server, endpoint)
            finally:
                close_server(server)
        except UnreachedError:
            self._unreached.append(name)
            identity, model = known.get(endpoint.url, [_UNKNOWN, ""])
            return identity, model
        except ServerError:  # Something answers, and will not say what it is.
            return _UNKNOWN, ""
        if known.get(endpoint.url) != [identity, said.model]:
            known[endpoint.url] = [identity, said.model]
            write_text(record, json.dumps(known, indent=1))
        return identity, said.model


def parted(given: Endpoint) -> tuple[Endpoint, dict[str, Endpoint]]:
    """The ordinary server and, if the user's command speculates, that command as an arm."""
    command = restored(given.command or "")
    if (plain := without_speculation(command)) == command:
        return given, {}
    return Endpoint.model_validate(given.model_dump() | {"command": plain}), {YOURS: given}
