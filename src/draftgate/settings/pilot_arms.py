"""The learned drafters' settings."""

from typing import Annotated, Literal

from pydantic import Field

from draftgate.settings.base import Count, Positive, Section, Share

Kind = Literal["eagle", "head", "assistant", "ncm"]
DRAFTING = frozenset({"caps", "tau", "shape"})  # These need no training of their own.


class BudgetSettings(Section):
    """Of an arm whose `share` is 1."""

    steps: Count
    streams: Count
    positions: Count
    evaluations: Count
    tune_positions: Count
    precision: Literal["auto", "float32", "bfloat16"]


class ArmSettings(Section):
    share: Annotated[float, Field(gt=0, le=1)]  # Of the teacher's shards, and of the steps.
    learning_rate: Positive
    vocab_size: Annotated[int, Field(ge=2)]
    caps: Annotated[list[Count], Field(min_length=1)]
    tau: Share
    shape: Literal["chain", "leaf_fill", "tree"]


class HeadSettings(ArmSettings):
    features: Literal["post_norm", "pre_norm"]


class NcmSettings(ArmSettings):
    codec_steps: Count
    block_size: Count
    level_budget: Count
    histories: Literal["teacher_forced", "on_policy"]
    target_features: bool
