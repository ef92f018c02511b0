from collections.abc import Iterator

from draftgate.pipeline.definition import JobDefinition
from draftgate.settings.root import Config

STAGES: tuple[str, ...] = ()


def jobs(config: Config) -> Iterator[JobDefinition]:
    yield from ()
