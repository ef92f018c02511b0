"""The verifier gate."""

from typing import Annotated

from pydantic import Field

from draftgate.settings.base import Count, Positive, Section


class VerifierSettings(Section):
    prompts: Count
    max_new_tokens: Annotated[int, Field(ge=12)]
    max_draft: Annotated[int, Field(ge=4, le=64)]
    allow_near_ties: bool | None
    noise_multiple: Annotated[float, Field(ge=1)] = 3.0
    ceiling: Positive = 2.0

    def allows_rounding(self, dtype: str) -> bool:
        by_default = dtype in ("bfloat16", "float16")
        return by_default if self.allow_near_ties is None else self.allow_near_ties
