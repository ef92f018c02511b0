"""The verifier gate."""

from typing import Annotated

from pydantic import Field

from draftgate.settings.base import Count, Section


class VerifierSettings(Section):
    prompts: Count
    max_new_tokens: Annotated[int, Field(ge=12)]
    max_draft: Annotated[int, Field(ge=4, le=64)]
    allow_near_ties: bool
