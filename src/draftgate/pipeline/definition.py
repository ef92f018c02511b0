"""How a job is declared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from draftgate.evidence.records import Input

MODEL_LIBRARIES = ("torch", "transformers", "tokenizers", "peft", "numpy")
TABLE_LIBRARIES = ("numpy", "pandas", "scipy")


@dataclass(frozen=True, slots=True, kw_only=True)
class JobDefinition:
    # Its Snakemake rule, then `.part` if that rule runs several jobs.
    name: str
    module: str = ""  # Its code in `draftgate.stages`, if that is not named as its rule is.
    stage: str = ""  # The stage that it serves, if that is not its own name.
    settings: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, Input] = field(default_factory=dict)
    reads: Sequence[str] = ()  # Jobs whose data it reads; their keys are in its key.
    gates: Sequence[str] = ()  # Jobs that must have passed, and are not in its key.
    classes: Sequence[str] = ()  # Configured `_target_`s, for the source digest.
    libraries: Sequence[str] = TABLE_LIBRARIES
    on_machine: bool = False  # Its numbers depend on the hardware and the thread count.
    timed: bool = False  # The same, and it has the machine to itself.

    @property
    def rule(self) -> str:
        return self.name.partition(".")[0]
