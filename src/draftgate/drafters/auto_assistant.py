"""The free drafters and an assistant in one tree, as a class that a config entry can name."""

import os
from collections.abc import Iterable, Mapping, Sequence

from draftgate.drafters.assistant import Assistant
from draftgate.drafters.auto import Auto
from draftgate.targets.protocol import Target


class AutoAssistant(Auto):
    def __init__(
        self,
        target: Target,
        model: str | os.PathLike[str] | Target,
        revision: str | None = None,
        responses: Iterable[Sequence[int]] | None = None,
        floor: float = 0.0,
        calibration: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        assistant = Assistant(target, model, revision)
        super().__init__(responses, learned=assistant, floor=floor, calibration=calibration)
