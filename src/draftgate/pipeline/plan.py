"""The plan: the spec and key of every job, for one config and today's code."""

from collections.abc import Sequence

from pydantic_core import to_jsonable_python

from draftgate.evidence.hashing import remembered_hash
from draftgate.evidence.provenance import library_versions
from draftgate.evidence.records import Ingredients, Spec
from draftgate.evidence.source import source_hashes
from draftgate.evidence.store import Store
from draftgate.measure.machine import this_machine
from draftgate.pipeline.config import load_config
from draftgate.pipeline.definition import JobDefinition
from draftgate.pipeline.jobs import definitions, results_folder

RUNNER = "draftgate.stages.runner"


class Plan:
    def __init__(self, overrides: Sequence[str]) -> None:
        self.overrides = list(overrides)
        self.config = load_config(overrides)
        self.root = results_folder(self.config)
        self.specs: dict[str, Spec] = {}
        for definition in definitions(self.config):
            self.specs[definition.name] = self.spec(definition)

    def store(self) -> Store:
        """Quick, for planning. Jobs and `draftgate verify` read every byte instead."""
        return Store(self.root, remembered_hash)

    def spec(self, job: JobDefinition) -> Spec:
        config, module = self.config, f"draftgate.stages.{job.rule}"
        settings, machine, threads = dict(job.settings), None, 1
        if job.on_machine or job.timed:
            machine = config.machine or this_machine().label
            threads = settings["threads"] = config.threads or this_machine().cores
        return Spec(
            stage=job.stage or job.name,
            module=module,
            classes=list(job.classes),
            ingredients=Ingredients(
                job=job.name,
                source=source_hashes([RUNNER, module, *job.classes]),
                settings=to_jsonable_python(settings),
                inputs={name: source.digest for name, source in job.inputs.items()},
                libraries=library_versions(job.libraries),
                upstream={name: self.specs[name].key for name in job.reads},
                machine=machine,
            ),
            inputs=dict(job.inputs),
            gates={name: self.specs[name].key for name in job.gates},
            timed=job.timed,
            threads=threads,
            config=config.model_dump(mode="json"),
            overrides=self.overrides,
        )
