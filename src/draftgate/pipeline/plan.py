"""The plan: the spec and key of every job, for one config and today's code."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

from pydantic import BaseModel

from draftgate.errors import ConfigError
from draftgate.evidence.hashing import digest, remembered_hash, write_text
from draftgate.evidence.layout import study_name
from draftgate.evidence.names import NOT_IN_STUDY
from draftgate.evidence.provenance import library_versions
from draftgate.evidence.records import Ingredients, Spec
from draftgate.evidence.source import Sources
from draftgate.evidence.store import Store
from draftgate.host.machine import device_of, this_machine
from draftgate.pipeline.jobs import STAGES, definitions
from draftgate.pipeline.rules import Edges, rule_edges
from draftgate.settings.declared import declaration, declared, differences
from draftgate.settings.root import Config
from draftgate.settings.secrets import masked
from draftgate.settings.study import defines_study
from draftgate.study.definition import JobDefinition

if TYPE_CHECKING:
    from draftgate.settings.overrides import Setting

RUNNER = "draftgate.pipeline.runner"
_FROZEN = "frozen_plan"


class _Frozen(BaseModel):
    overrides: list[str]
    config: dict[str, Any]
    specs: dict[str, Spec]
    unreached: list[str] = []


class Plan:
    def __init__(self, overrides: Sequence["str | Setting"]) -> None:
        from draftgate.pipeline.survey import with_logged_settings
        from draftgate.settings.load import load_config  # A frozen plan needs no Hydra.

        config = with_logged_settings(load_config(overrides))
        self._begin([masked(str(word)) for word in overrides], config)
        if set(self.config.results_dir) & set("{}<>"):
            raise ConfigError("results_dir: Snakemake takes { } < > in a path for placeholders")
        edges = rule_edges()
        for job in definitions(self.config):
            self.unreached += [name for name in job.unreached if name not in self.unreached]
            if job.module.endswith(NOT_IN_STUDY):
                self.specs[job.name] = self.spec(job, Edges())
            elif rule := edges.get(job.rule):
                reads, gates = self._needed(job, rule.reads), self._needed(job, rule.gates)
                self.specs[job.name] = self.spec(job, Edges(reads, gates))
            else:
                raise ConfigError(f"the job {job.name} has no rule in workflow/rules")

    def _needed(self, job: JobDefinition, rules: Sequence[str]) -> list[str]:
        """The jobs of these rules that this study has."""
        named = [*rules, *(part for part in job.parts if part.partition(".")[0] in rules)]
        return [
            name
            for name in named
            if name in self.specs and name not in job.without and not self.specs[name].left_out
        ]

    def _begin(self, overrides: list[str], config: Config) -> None:
        self.overrides, self.config = overrides, config
        self.root, self._dumped = config.results, config.model_dump(mode="json")
        self.jobs_folder = self.root / ".jobs"  # Specs and locks; no evidence.
        self.specs: dict[str, Spec] = {}
        self.unreached: list[str] = []  # Servers that could not say what they are now.
        self._sources, self.frozen = Sources(), False

    @classmethod
    def read(cls, path: Path) -> "Plan":
        """The plan as it was frozen, whatever this host and the config say now."""
        frozen, plan = _Frozen.model_validate_json(path.read_bytes()), cls.__new__(cls)
        plan._begin(frozen.overrides, Config.model_validate(frozen.config))
        plan.specs, plan.unreached, plan.frozen = frozen.specs, frozen.unreached, True
        return plan

    @classmethod
    def for_snakemake(cls, given: Mapping[str, Any], files: Sequence[Path] = ()) -> "Plan":
        """From a user's `--config` and `--configfile`, or from what `as_argument` gave."""
        if given.keys() == {_FROZEN}:
            return cls.read(Path(unquote(given[_FROZEN])))
        from draftgate.settings.load import snakemake_overrides

        return cls(snakemake_overrides(given, files))

    @property
    def study(self) -> str:
        return study_name(self._dumped)

    @property
    def changes(self) -> list[str]:
        """The overrides that change the study, and not just where it runs or how it is shown."""
        keys = {word: word.partition("=")[0].lstrip("+~") for word in self.overrides}
        return [word for word, key in keys.items() if key != "experiment" and defines_study(key)]

    @property
    def departures(self) -> list[str]:
        """Why the run is not the prespecified study that it names. No other run has any."""
        study = self.config.study
        if not (study.claims and study.departs):
            return []
        return self.changes or differences(declaration(self.config), declared(study.claims))

    def stages_of(self, group: str) -> list[str]:
        """What `all` or `protocol` asks for. Only our own engine needs a pilot."""
        last = (
            "serving_decision" if self.config.server.dialect or self.config.subject else "go_no_go"
        )
        return [last] if group == "all" else list(STAGES)

    def file_in(self, folder: Path) -> Path:
        jobs = [(spec.key, spec.gates, spec.model_dump()["inputs"]) for spec in self.specs.values()]
        whole = digest([self.overrides, self._dumped, jobs])
        return folder / f"plan.{whole[:16]}.json"

    def as_argument(self, folder: Path) -> str:
        """Freeze the plan in `folder`. The word for `--config` survives any shell's quoting."""
        path = self.file_in(folder)
        frozen = _Frozen(
            overrides=self.overrides,
            config=self._dumped,
            specs=self.specs,
            unreached=self.unreached,
        )
        write_text(path, frozen.model_dump_json())
        return f"{_FROZEN}={quote(str(path.absolute()))}"

    def store(self) -> Store:
        """Quick, for planning. Jobs and `draftgate verify` read every byte instead."""
        return Store(self.root, remembered_hash, self.specs.values())

    def spec(self, job: JobDefinition, edges: Edges) -> Spec:
        config, module = self.config, f"draftgate.{job.module}"
        parts = (part.model_dump(mode="json") for part in job.settings)
        settings = {name: value for part in parts for name, value in part.items()}
        machine, threads = None, 1
        if job.on_machine or job.timed:
            machine = config.machine or this_machine(device_of(settings)).label
            threads = settings["threads"] = config.threads or this_machine("cpu").cores
        return Spec(
            stage=job.stage or job.name,
            module=module,
            classes=list(job.classes),
            ingredients=Ingredients(
                job=job.name,
                source=self._sources.hashes([RUNNER, module, *job.classes]),
                settings=settings,
                inputs={name: source.digest for name, source in job.inputs.items()},
                libraries=library_versions({*job.libraries, *self._sources.libraries(job.classes)}),
                upstream={name: self.specs[name].key for name in edges.reads},
                machine=machine,
            ),
            inputs=dict(job.inputs),
            gates={name: self.specs[name].key for name in edges.gates},
            timed=job.timed,
            threads=threads,
            config=self._dumped,
            overrides=self.overrides,
        )
