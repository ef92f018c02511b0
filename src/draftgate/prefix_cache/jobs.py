"""The prefix cache: its gate (PC-1) and its bench (PC-2)."""

from collections.abc import Iterator
from functools import partial

from draftgate.settings.root import Config
from draftgate.study.definition import JobDefinition
from draftgate.study.inputs import local_input

_LIBRARIES = ("torch", "numpy")


def jobs(config: Config) -> Iterator[JobDefinition]:
    yield JobDefinition(
        name="prefix_cache_gate", module="prefix_cache.gate", libraries=_LIBRARIES, on_machine=True
    )

    bench, path = config.prefix_cache, config.prefix_cache.checkpoint.path
    common = {"device": bench.device, "seed": config.seed}
    gated = partial(JobDefinition, stage="prefix_cache_bench")
    with_torch = partial(gated, libraries=_LIBRARIES, on_machine=True)
    if not path:
        yield with_torch(
            name="prefix_cache_training",
            module="prefix_cache.training",
            settings=[common | {"recipe": bench.recipe}],
        )
    inputs = {"ncm": local_input("file", path)} if path else {}
    on_model = partial(with_torch, inputs=inputs)
    yield on_model(
        name="prefix_cache_timing",
        module="prefix_cache.timing",
        settings=[common | {"timing": bench.timing}],
        timed=True,
    )
    yield on_model(
        name="prefix_cache_quality",
        module="prefix_cache.quality",
        settings=[common | {"test_boards": bench.test_boards}],
    )
    yield gated(
        name="prefix_cache_bench",
        module="prefix_cache.bench",
        settings=[
            {
                "min_speedup": config.decision.min_speedup,
                "max_contention": config.decision.max_contention,
                "statistics": config.statistics,
                "seed": config.seed,
                "smoke": config.study.smoke,
            }
        ],
    )
