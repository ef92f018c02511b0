"""What the jobs that run the target have in common."""

from typing import Any

from draftgate.evidence.records import Input
from draftgate.settings.root import Config
from draftgate.study.definition import MODEL_LIBRARIES, JobDefinition
from draftgate.study.inputs import Kind, model_input
from draftgate.subjects.engine.drafter_key import keyed_drafter


def target_input(config: Config, kind: Kind = "checkpoint") -> Input:
    return model_input(kind, config.target.model, config.target.revision, config.results)


def on_target(config: Config, *, free_drafters: bool = False, **job: Any) -> JobDefinition:
    """A job that loads the target. `job` has the other fields of its definition."""
    engine = config.target.model_dump(exclude={"model", "revision"})
    settings: dict[str, Any] = {"engine": engine}
    own = job.pop("settings", ())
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
        settings=[settings, *([own] if isinstance(own, dict) else own)],
        without=[] if config.decoding.sampled_share else ["stochastic_gate"],
        inputs=inputs,
        libraries=libraries,
        on_machine=True,
        **job,
    )
