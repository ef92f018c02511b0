"""What the jobs that run the target have in common."""

from typing import Any

from draftgate.evidence.records import Input
from draftgate.pipeline.definition import MODEL_LIBRARIES, JobDefinition
from draftgate.pipeline.drafter_key import keyed_drafter
from draftgate.pipeline.inputs import Kind, model_input
from draftgate.settings.root import Config


def target_input(config: Config, kind: Kind = "checkpoint") -> Input:
    return model_input(kind, config.target.model, config.target.revision, config.results)


def gates_of(config: Config) -> list[str]:
    """The gates that certify the configured output policy."""
    return ["verifier_gate", *(["stochastic_gate"] if config.decoding.sampled_share else [])]


def on_target(config: Config, *, free_drafters: bool = False, **job: Any) -> JobDefinition:
    """A job that loads the target. `job` has the other fields of its definition."""
    engine = config.target.model_dump(exclude={"model", "revision"})
    settings = {"engine": engine, **job.pop("settings", {})}
    inputs = {"target": target_input(config), **job.pop("inputs", {})}
    libraries = list(MODEL_LIBRARIES)
    if free_drafters:
        settings["drafters"], job["classes"] = {}, []
        for name, entry in config.active_drafters.items():
            keyed = keyed_drafter(name, entry, config.results)
            settings["drafters"][name] = keyed.settings
            inputs |= {f"{name}.{place}": source for place, source in keyed.inputs.items()}
            job["classes"] += keyed.code
            libraries += keyed.libraries
    return JobDefinition(
        settings=settings, inputs=inputs, libraries=libraries, on_machine=True, **job
    )
