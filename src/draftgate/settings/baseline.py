"""The measurements of the lookup baseline."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field

from draftgate.settings.base import Count, Natural, Section, Share, Text

Counts = Annotated[list[Count], Field(min_length=1)]
Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")]
DECLARED = "_files_."  # Begins the name of a drafter's input that none of its arguments names.


class CostSettings(Section):
    contexts: Counts
    batches: list[Annotated[int, Field(ge=2)]]
    repeats: Count


class DrafterSettings(Section):
    """One entry of `drafters`. Its other keys are the arguments of the class."""

    model_config = ConfigDict(extra="allow", serialize_by_alias=True)

    target: str = Field(alias="_target_", pattern=r"^\w+(\.\w+)+$")
    caps: Counts = Field(default=[2, 4, 8, 16])
    tau: Share = 0.0
    adaptive: bool = False
    # Spelt as Hydra's own keys are, so that a class may have an argument named `files`.
    declared_files: list[Text] = Field(default=[], alias="_files_")
    not_files: list[Text] = Field(default=[], alias="_not_files_")

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class ResponseSettings(Section):
    path: Text | None
    field: Text


class TimingSettings(Section):
    documents: Count | None
    subsample: Count | None
    generate_subsample: Count | None
    repeats: Count
    generate_repeats: Count
    warmups: Natural
    finalists: Count | None
    every_cap: list[Name]
