"""The teacher data."""

from typing import Annotated, Literal

from pydantic import Field

from draftgate.settings.base import Count, Section, Text


class ShardSettings(Section):
    prompts_per_shard: Count
    max_new_tokens: Annotated[int, Field(ge=2)]
    holds: Literal["prompts", "documents"]
    rights: Text | None


class TeacherSettings(ShardSettings):
    """No shard's key holds these two, so asking for more shards keeps the earlier ones."""

    shards: Annotated[int, Field(ge=3)]  # Acceptance is measured at three sizes.
    path: Text | None
