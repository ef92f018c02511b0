"""The prefix cache: its gate (PC-1) and its bench (PC-2)."""

from collections.abc import Iterator
from functools import partial

from draftgate.pipeline.definition import JobDefinition
from draftgate.pipeline.inputs import local_input
from draftgate.settings.root import Config

_LIBRARIES = ("torch", "numpy")


def jobs(config: Config) -> Iterator[JobDefinition]:
    yield JobDefinition(name="prefix_cache_gate", libraries=_LIBRARIES, on_machine=True)

    bench, path = config.prefix_cache, config.prefix_cache.checkpoint.path
    common = {"device": bench.device, "seed": config.seed}
    gated = partial(JobDefinition, stage="prefix_cache_bench", gates=["prefix_cache_gate"])
    with_torch = partial(gated, libraries=_LIBRARIES, on_machine=True)
    if not path:
        yield with_torch(name="prefix_cache_training", settings=common | {"recipe": bench.recipe})
    trained = [] if path else ["prefix_cache_training"]
    inputs = {"ncm": local_input("file", path)} if path else {}
    on_model = partial(with_torch, inputs=inputs, reads=trained)
    yield on_model(
        name="prefix_cache_timing", settings=common | {"timing": bench.timing}, timed=True
    )
    yield on_model(
        name="prefix_cache_quality", settings=common | {"test_boards": bench.test_boards}
    )
    yield gated(
        name="prefix_cache_bench",
        settings={
            "min_speedup": config.decision.min_speedup,
            "max_contention": config.decision.max_contention,
            "statistics": config.statistics,
            "seed": config.seed,
            "smoke": config.study.smoke,
        },
        reads=["prefix_cache_timing", "prefix_cache_quality"],
    )
