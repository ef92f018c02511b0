"""The serving decision, and latency and throughput under load."""

from collections.abc import Iterator
from functools import partial

from draftgate.errors import ConfigError
from draftgate.settings.root import Config
from draftgate.settings.serving import TrafficSettings
from draftgate.study.definition import JobDefinition
from draftgate.study.inputs import local_input
from draftgate.subjects.engine.on_target import on_target
from draftgate.workloads.moments import read_timestamps


def decision(config: Config) -> Iterator[JobDefinition]:
    timed = partial(on_target, config, stage="serving_decision", timed=True, free_drafters=True)
    decoding, asked = {"decoding": config.decoding, "seed": config.seed}, config.decision
    rule = {"statistics": config.statistics, "seed": config.seed, "thresholds": asked.thresholds}
    yield timed(
        name="decision_timing",
        module="subjects.engine.decision_timing",
        settings=decoding
        | rule
        | {"max_minutes": asked.max_minutes, "warmups": config.timing.warmups},
    )
    clients = asked.clients or 1
    traffic = TrafficSettings(
        arm=None,
        clients=[clients] if asked.clients else [],
        loads=[],
        requests=2 * clients,  # A last wave that was not full would run at a lighter load.
        repeats=asked.schedules,
        output_tokens=[config.decoding.max_new_tokens],
        cancel_share=0.0,
        max_batch=clients,
        max_queue=0,
    )
    yield timed(
        name="load_check",
        module="subjects.engine.load_check",
        settings=decoding | {"serving": traffic},
    )
    yield JobDefinition(
        name="serving_decision",
        module="study.decision",
        settings=[rule | {"study": config.study}],
    )


def jobs(config: Config) -> Iterator[JobDefinition]:
    _check_arm(config)
    if path := config.serving.timestamps.path:
        read_timestamps(path)  # A bad file is refused now, not after the baseline.
    yield on_target(
        config,
        name="serving_replay",
        module="subjects.engine.serving_replay",
        stage="serving",
        timed=True,
        free_drafters=True,
        settings={
            "serving": config.serving.model_dump(exclude={"timestamps"}),
            "timestamps": config.serving.timestamps.model_dump(exclude={"path"}),
            "decoding": config.decoding,
            "seed": config.seed,
        },
        inputs={"timestamps": local_input("file", path)} if path else {},
    )
    yield JobDefinition(
        name="serving",
        module="subjects.engine.serving",
        settings=[
            {
                "confidence": config.statistics.confidence,
                "thresholds": config.decision.thresholds,
            }
        ],
    )


def _check_arm(config: Config) -> None:
    arms = [f"{name}@{cap}" for name, one in config.active_drafters.items() for cap in one.caps]
    if config.serving.arm not in (None, *arms):
        raise ConfigError(
            f"serving.arm: there is no {config.serving.arm!r}; choose from {', '.join(arms)}"
        )
