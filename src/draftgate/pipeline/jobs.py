"""Every job of the protocol, in order."""

from collections.abc import Iterator

from draftgate.pipeline.catalog import baseline, pilot, prefix_cache, serving
from draftgate.pipeline.definition import JobDefinition
from draftgate.settings.root import Config

STAGES = (
    "workload",
    "verifier_gate",
    "stochastic_gate",
    "lookup_baseline",
    "serving_decision",
    "prefix_cache_gate",
    "prefix_cache_bench",
    "drafter_pilot",
    "go_no_go",
    "serving",
)


def definitions(config: Config) -> Iterator[JobDefinition]:
    """Each job comes after those that it needs."""
    yield baseline.workload(config)
    yield baseline.verifier_gate(config)
    yield baseline.stochastic_gate(config)
    yield from baseline.lookup_baseline(config)
    yield from serving.decision(config)
    yield from prefix_cache.jobs(config)
    yield from pilot.jobs(config)
    yield JobDefinition(
        name="go_no_go",
        settings={"decision": config.decision},
        reads=["serving_decision", "drafter_pilot"],
    )
    yield from serving.jobs(config)
