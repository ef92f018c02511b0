"""The jobs of a study of our own engine."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from draftgate.errors import ConfigError
from draftgate.settings.root import Config
from draftgate.settings.stochastic import GatedSampling
from draftgate.study import jobs as shared
from draftgate.study.definition import JobDefinition
from draftgate.study.inputs import local_input
from draftgate.study.records import Intervals, Requests
from draftgate.subjects.engine import records
from draftgate.subjects.engine.on_target import on_target, with_free_drafters, with_target
from draftgate.workloads.moments import read_timestamps


def workload(config: Config) -> JobDefinition:
    job = shared.workload(config)
    if config.workload.later_turns:  # Their history is the target's own answers.
        return with_target(config, replace(job, module="subjects.engine.conversation_workload"))
    return job


def verifier_gate(config: Config) -> Iterator[JobDefinition]:
    asked = records.VerifierJob(verifier=config.verifier, prompt_reuse=config.decoding.prompt_reuse)
    yield _own(config, "verifier_gate", settings=[asked])


def stochastic_gate(config: Config) -> Iterator[JobDefinition]:
    sampling = GatedSampling.of(config.decoding)
    asked = records.StochasticJob(seed=config.seed, stochastic=config.stochastic, sampling=sampling)
    yield _own(config, "stochastic_gate", settings=[asked])


def lookup_baseline(config: Config) -> Iterator[JobDefinition]:
    timed = partial(_own, config, stage="lookup_baseline", timed=True)
    seed, decoding, logs = config.seed, config.decoding, config.responses
    costs = records.CostJob(seed=seed, costs=config.costs, sampled=decoding.sampled_share >= 0.5)
    yield timed("cost_table", settings=[costs])
    yield timed(
        "target_streams",
        settings=[records.StreamsJob(seed=seed, decoding=decoding, field=logs.field)],
        inputs={"responses": local_input("log", logs.path)} if logs.path else {},
    )
    yield timed(
        "draft_sweep", free_drafters=True, settings=[Requests(seed=seed, decoding=decoding)]
    )
    timing = records.BaselineJob(seed=seed, decoding=decoding, timing=config.timing)
    yield timed("baseline_timing", free_drafters=True, settings=[timing])
    yield JobDefinition(
        name="lookup_baseline",
        module="subjects.engine.lookup_baseline",
        settings=[Intervals(seed=seed, statistics=config.statistics)],
    )


def serving_decision(config: Config) -> Iterator[JobDefinition]:
    chain = _chain(config)
    yield from chain.measurements()
    yield chain.decision()


def serving(config: Config) -> Iterator[JobDefinition]:
    arms = [f"{name}@{cap}" for name, one in config.active_drafters.items() for cap in one.caps]
    if config.serving.arm not in (None, *arms):
        raise ConfigError(
            f"serving.arm: there is no {config.serving.arm!r}; choose from {', '.join(arms)}"
        )
    if path := config.serving.timestamps.path:
        read_timestamps(path, config.serving.timestamps.unit)  # A bad file is refused now.
    traffic = records.ReplayJob(
        seed=config.seed,
        decoding=config.decoding,
        serving=config.serving,
        timestamps=config.serving.timestamps.model_copy(update={"path": None}),
    )
    job = _chain(config).timed("serving_replay", "subjects.engine.serving_replay", traffic)
    inputs = {"timestamps": local_input("file", path)} if path else {}
    yield replace(job, stage="serving", inputs={**job.inputs, **inputs})
    bars = records.ServingJob(
        confidence=config.statistics.confidence, thresholds=config.decision.thresholds
    )
    yield JobDefinition(name="serving", module="subjects.engine.serving", settings=[bars])


def _own(config: Config, name: str, **job: Any) -> JobDefinition:
    return on_target(config, name=name, module=f"subjects.engine.{name}", **job)


def _chain(config: Config) -> shared.Chain:
    return shared.Chain(
        config=config,
        subject="draftgate.subjects.engine.subject.EngineSubject",
        equipped=lambda job: with_free_drafters(config, with_target(config, job)),
        warmups=config.timing.warmups,
        clients=config.decision.loads,
        chosen_by="draft_sweep",
        timed_before="baseline_timing",
    )
