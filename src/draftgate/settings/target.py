"""The model, and how it is run."""

from typing import Annotated

from pydantic import Field

from draftgate.settings.base import Section, Text
from draftgate.targets.choices import Dtype, Engine

Device = Annotated[str, Field(pattern=r"^(cpu|mps|(cuda|xpu)(:\d+)?)$")]


class EngineSettings(Section):
    engine: Engine
    device: Device
    dtype: Dtype


class TargetSettings(EngineSettings):
    """A key holds the checkpoint's digest in place of these two."""

    model: Text
    revision: Text | None
