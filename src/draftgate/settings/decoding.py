"""The output policy, which every arm of a comparison shares."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from draftgate.settings.base import Natural, Section


class DecodingSettings(Section):
    max_new_tokens: Annotated[int, Field(ge=2)]
    temperature: Annotated[float, Field(ge=0)]
    top_k: Natural | None
    top_p: Annotated[float, Field(gt=0, le=1)] | None
    lenience: Annotated[float, Field(ge=0, lt=1)]

    @model_validator(mode="after")
    def _only_when_sampling(self) -> Self:
        for name in ("top_k", "top_p", "lenience"):
            if getattr(self, name) and not self.temperature:
                raise ValueError(f"{name} needs decoding.temperature above 0")
        return self

    @property
    def policy(self) -> str:
        """The name under which every result is reported."""
        if not self.temperature:
            return "greedy"
        named = self.model_dump(exclude={"max_new_tokens"}).items()
        values = ", ".join(
            f"{name} {value:g}"
            for name, value in named
            if value or (name == "top_k" and value == 0)
        )
        return f"{'APPROXIMATE sampling' if self.lenience else 'sampled'} ({values})"
