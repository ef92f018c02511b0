"""What the jobs that run the target have in common."""

from dataclasses import replace
from typing import Any

from draftgate.evidence.records import Input
from draftgate.settings.root import Config
from draftgate.study.definition import MODEL_LIBRARIES, JobDefinition
from draftgate.study.inputs import model_input
from draftgate.subjects.engine.drafter_key import keyed_drafter
from draftgate.subjects.engine.records import FreeDrafters, OnTarget


def target_input(config: Config) -> Input:
    return model_input("checkpoint", config.target.model, config.target.revision, config.results)


def on_target(config: Config, *, free_drafters: bool = False, **job: Any) -> JobDefinition:
    """A job that loads the target. `job` has the fields of its definition."""
    loading = with_target(config, JobDefinition(**job))
    return with_free_drafters(config, loading) if free_drafters else loading


def with_target(config: Config, job: JobDefinition) -> JobDefinition:
    return replace(
        job,
        settings=[OnTarget(engine=config.target), *job.settings],
        without=[] if config.decoding.sampled_share else ["stochastic_gate"],
        inputs={**job.inputs, "target": target_input(config)},
        libraries=MODEL_LIBRARIES,
        on_machine=True,
    )


def with_free_drafters(config: Config, job: JobDefinition) -> JobDefinition:
    keyed = {
        name: keyed_drafter(name, entry, config.results)
        for name, entry in config.active_drafters.items()
    }
    inputs = {f"{name}.{place}": one for name in keyed for place, one in keyed[name].inputs.items()}
    return replace(
        job,
        settings=[
            *job.settings,
            FreeDrafters(drafters={name: keyed[name].settings for name in keyed}),
        ],
        inputs={**job.inputs, **inputs},
        classes=[module for drafter in keyed.values() for module in drafter.code],
        libraries=[*job.libraries, *(name for one in keyed.values() for name in one.libraries)],
    )
