"""The prompts, how they are encoded, and their split."""

import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from draftgate.settings.base import Count, Natural, Section, Text

ShippedStratum = Literal["copy", "edit", "continue", "open"]


def _iso_date(text: str) -> str:
    try:
        return datetime.date.fromisoformat(text).isoformat()
    except ValueError:
        raise ValueError(f"write {text!r} as year-month-day, as in 2026-01-31") from None


Date = Annotated[Text, AfterValidator(_iso_date)]


class SplitSettings(Section):
    fields: dict[Literal["prompt", "id", "category", "document"], Text]
    rights: Text | None
    train_documents: Natural
    tune_documents: Count
    test_documents: Count | None
    max_prompt_tokens: Count | None  # None: whatever the context allows.
    overlong: Literal["refuse", "skip"]
    shipped: Annotated[list[ShippedStratum], Field(min_length=1)]
    encoding: Text | None
    unreadable: Literal["refuse", "skip"]
    template: Literal["auto", "none"]
    template_arguments: dict[str, Any]
    date: Date
    by_length: bool
    later_turns: Natural


class WorkloadSettings(SplitSettings):
    """A key holds the file's digest in place of its path."""

    path: Text | None
