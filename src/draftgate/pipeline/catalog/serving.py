"""The serving decision, and latency and throughput under load."""

from collections.abc import Iterator
from functools import partial

from draftgate.errors import ConfigError
from draftgate.pipeline.catalog.common import gates_of, on_target
from draftgate.pipeline.definition import JobDefinition
from draftgate.pipeline.inputs import local_input
from draftgate.settings.root import Config
from draftgate.settings.serving import TrafficSettings
from draftgate.workloads.moments import read_timestamps

_SWEPT = ("workload", "cost_table", "target_streams", "draft_sweep")


def decision(config: Config) -> Iterator[JobDefinition]:
    timed = partial(on_target, config, stage="serving_decision", timed=True, free_drafters=True)
    decoding, asked = {"decoding": config.decoding, "seed": config.seed}, config.decision
    rule = {"statistics": config.statistics, "seed": config.seed, "thresholds": asked.thresholds}
    yield timed(
        name="decision_timing",
        settings=decoding
        | rule
        | {"max_minutes": asked.max_minutes, "warmups": config.timing.warmups},
        reads=[*gates_of(config), *_SWEPT, "baseline_timing"],
        gates=["lookup_baseline"],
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
        settings=decoding | {"serving": traffic},
        reads=[*gates_of(config), *_SWEPT],
        gates=["lookup_baseline"],
    )
    yield JobDefinition(
        name="serving_decision",
        settings=rule | {"study": config.study},
        reads=[
            *("workload", "verifier_gate", "draft_sweep", "baseline_timing", "lookup_baseline"),
            *("decision_timing", "load_check"),
        ],
    )


def jobs(config: Config) -> Iterator[JobDefinition]:
    _check_arm(config)
    if path := config.serving.timestamps.path:
        read_timestamps(path)  # A bad file is refused now, not after the baseline.
    yield on_target(
        config,
        name="serving_replay",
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
        reads=[*gates_of(config), *_SWEPT],
        gates=["lookup_baseline"],
    )
    yield JobDefinition(
        name="serving",
        settings={
            "confidence": config.statistics.confidence,
            "thresholds": config.decision.thresholds,
        },
        reads=["serving_replay"],
    )


def _check_arm(config: Config) -> None:
    arms = [f"{name}@{cap}" for name, one in config.active_drafters.items() for cap in one.caps]
    if config.serving.arm not in (None, *arms):
        raise ConfigError(
            f"serving.arm: there is no {config.serving.arm!r}; choose from {', '.join(arms)}"
        )
