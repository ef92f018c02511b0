"""The prefix cache: its gate (PC-1) and its bench (PC-2)."""

from collections.abc import Iterator
from functools import partial

from draftgate.prefix_cache.records import (
    Bench,
    BenchJob,
    Gate,
    Quality,
    QualityJob,
    Timing,
    TimingJob,
    Trained,
    TrainingJob,
)
from draftgate.settings.root import Config
from draftgate.study.definition import JobDefinition
from draftgate.study.inputs import local_input

_LIBRARIES = ("torch", "numpy")


def jobs(config: Config) -> Iterator[JobDefinition]:
    yield JobDefinition(
        name=Gate.JOB, module="prefix_cache.gate", libraries=_LIBRARIES, on_machine=True
    )

    bench, path = config.prefix_cache, config.prefix_cache.checkpoint.path
    device, seed = bench.device, config.seed
    gated = partial(JobDefinition, stage=Bench.JOB)
    with_torch = partial(gated, libraries=_LIBRARIES, on_machine=True)
    if not path:
        yield with_torch(
            name=Trained.JOB,
            module="prefix_cache.training",
            settings=[TrainingJob(device=device, seed=seed, recipe=bench.recipe)],
        )
    inputs = {"ncm": local_input("file", path)} if path else {}
    on_model = partial(with_torch, inputs=inputs)
    yield on_model(
        name=Timing.JOB,
        module="prefix_cache.timing",
        settings=[TimingJob(device=device, seed=seed, timing=bench.timing)],
        timed=True,
    )
    yield on_model(
        name=Quality.JOB,
        module="prefix_cache.quality",
        settings=[QualityJob(device=device, seed=seed, test_boards=bench.test_boards)],
    )
    judging = BenchJob(
        min_speedup=config.decision.min_speedup,
        max_contention=config.decision.max_contention,
        statistics=config.statistics,
        seed=seed,
        smoke=config.study.smoke,
    )
    yield gated(name=Bench.JOB, module="prefix_cache.bench", settings=[judging])
