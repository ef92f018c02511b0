"""The model, and how it is run."""

from typing import Annotated, Literal

from pydantic import Field

from draftgate.settings.base import Section, Text

Device = Annotated[str, Field(pattern=r"^(cpu|mps|(cuda|xpu)(:\d+)?)$")]


class EngineSettings(Section):
    engine: Literal["auto", "fused", "transformers"]
    device: Device
    dtype: Literal["float32", "bfloat16", "float16", "float64"]


class TargetSettings(EngineSettings):
    """A key holds the checkpoint's digest in place of these two."""

    model: Text
    revision: Text | None
