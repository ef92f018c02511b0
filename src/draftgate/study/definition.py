"""How a job is declared. Which jobs it reads is written in its rule, in `workflow/rules/`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from draftgate.evidence.records import Input, Record

MODEL_LIBRARIES = ("torch", "transformers", "tokenizers", "peft", "numpy")
TABLE_LIBRARIES = ("numpy", "pandas", "scipy")


@dataclass(frozen=True, slots=True, kw_only=True)
class JobDefinition:
    name: str  # Its Snakemake rule, then `.part` if that rule runs several jobs.
    module: str  # Within draftgate. It has `derive`, and `measure` if there is work to do.
    stage: str = ""  # The stage that it serves, if that is not its own name.
    settings: Sequence[Record] = ()  # Its slice of the config, in parts.
    inputs: Mapping[str, Input] = field(default_factory=dict)
    parts: Sequence[str] = ()  # Of the rules that run several jobs, the jobs that it reads.
    without: Collection[str] = ()  # Jobs that its rule names, and that it does not need here.
    classes: Sequence[str] = ()  # Configured `_target_`s, for the source digest.
    libraries: Sequence[str] = TABLE_LIBRARIES
    on_machine: bool = False  # Its numbers depend on the hardware and the thread count.
    timed: bool = False  # The same, and it has the machine to itself.
    unreached: Sequence[str] = ()  # Servers that are down. Its key has their last identity.

    @property
    def rule(self) -> str:
        return self.name.partition(".")[0]
