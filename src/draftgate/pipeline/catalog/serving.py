"""Latency and throughput under load."""

from collections.abc import Iterator

from draftgate.errors import ConfigError
from draftgate.experiment.arrivals import read_timestamps
from draftgate.pipeline.catalog.common import gates_of, on_target
from draftgate.pipeline.definition import TABLE_LIBRARIES, JobDefinition
from draftgate.pipeline.inputs import local_input
from draftgate.settings.root import Config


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
            "decoding": config.decoding,
            "seed": config.seed,
        },
        inputs={"timestamps": local_input("file", path)} if path else {},
        reads=[*gates_of(config), "workload", "cost_table", "target_streams", "draft_sweep"],
        gates=["lookup_baseline"],
    )
    yield JobDefinition(
        name="serving",
        settings={
            "confidence": config.statistics.confidence,
            "max_contention": config.decision.max_contention,
        },
        reads=["serving_replay"],
        libraries=(*TABLE_LIBRARIES, "scipy"),
    )


def _check_arm(config: Config) -> None:
    arms = [f"{name}@{cap}" for name, one in config.active_drafters.items() for cap in one.caps]
    if config.serving.arm not in (None, *arms):
        raise ConfigError(
            f"serving.arm: there is no {config.serving.arm!r}; choose from {', '.join(arms)}"
        )
