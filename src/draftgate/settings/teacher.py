"""The teacher data."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from draftgate.settings.base import Count, Natural, Section, Text


class ShardSettings(Section):
    prompts_per_shard: Count
    max_new_tokens: Annotated[int, Field(ge=2)]
    holds: Literal["prompts", "documents"]
    rights: Text | None
    logged_field: Text | None
    logged: bool | None = None


class TeacherSettings(ShardSettings):
    """No shard's key holds `shards` or `path`, so asking for more keeps the earlier ones."""

    shards: Annotated[int, Field(ge=3)]  # Acceptance is measured at three sizes.
    path: Text | None
    layers: list[Natural] | None

    @field_validator("layers")
    @classmethod
    def _three_or_none(cls, layers: list[int] | None) -> list[int] | None:
        if layers and not (len(layers) == 3 and layers[0] < layers[1] < layers[2]):
            raise ValueError("give three rising layers, or [] for none")
        return layers
