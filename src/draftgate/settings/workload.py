"""The prompts and their split."""

from typing import Literal

from draftgate.settings.base import Count, Natural, Section, Text


class SplitSettings(Section):
    fields: dict[Literal["prompt", "id", "category", "document"], Text]
    rights: Text | None
    train_documents: Natural
    tune_documents: Count
    test_documents: Count
    max_prompt_tokens: Count
    overlong: Literal["refuse", "skip"]


class WorkloadSettings(SplitSettings):
    """A key holds the file's digest in place of its path."""

    path: Text | None
