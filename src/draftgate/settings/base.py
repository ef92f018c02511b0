"""What every config section has in common."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


class Section(BaseModel):
    """A config section: unknown keys are refused and values are never converted."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


def _digits_as_text(value: object) -> object:
    return str(value) if type(value) is int else value


Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
# Hydra reads `study.id=7` as a number; a name may well be all digits.
Text = Annotated[str, BeforeValidator(_digits_as_text), Field(min_length=1)]
