"""The stochastic gate (SD-3)."""

from collections.abc import Iterator

from draftgate.pipeline.catalog.common import on_target
from draftgate.pipeline.definition import JobDefinition
from draftgate.settings.root import Config
from draftgate.settings.stochastic import GatedSampling

STAGES = ("stochastic_gate",)


def jobs(config: Config) -> Iterator[JobDefinition]:
    yield on_target(
        config,
        name="stochastic_gate",
        settings={
            "stochastic": config.stochastic,
            "sampling": GatedSampling.of(config.decoding),
            "seed": config.seed,
        },
        reads=["workload", "verifier_gate"],
    )
