"""The prefix cache: its gate (PC-1) and its bench (PC-2)."""

from collections.abc import Iterator

from draftgate.pipeline.definition import JobDefinition
from draftgate.settings.root import Config

STAGES = ("prefix_cache_gate",)
_LIBRARIES = ("torch", "numpy")


def jobs(config: Config) -> Iterator[JobDefinition]:
    yield JobDefinition(name="prefix_cache_gate", libraries=_LIBRARIES, on_machine=True)
