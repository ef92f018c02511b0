"""What is kept of a file of prompts or a log: its requests or a sample of them, and the counts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from draftgate.workloads.records import Prompt


@dataclass(slots=True)
class Log:
    prompts: list[Prompt] = field(default_factory=list)
    sources: Counter[str] = field(
        default_factory=Counter
    )  # Records, by the program that wrote them.
    files: int = 1
    skipped: Counter[str] = field(default_factory=Counter)  # Records, by cause.
    first_skipped: dict[str, str] = field(default_factory=dict)  # A place for each cause.
    blank: int = 0  # Of those that were skipped: the ones that were no work for a server.
    ignored: Counter[str] = field(default_factory=Counter)  # Requests, by a field not read.
    # Requests by what they ask for that only a server can do, where they are read without bodies.
    unhonoured: Counter[str] = field(default_factory=Counter)
    translated: Counter[str] = field(default_factory=Counter)  # By the API that they were for.
    renamed: Counter[str] = field(default_factory=Counter)  # By the model that they name.
    arrivals_s: Sequence[float] = ()
    encoding: str | None = None

    @property
    def requests(self) -> int:
        return sum(prompt.weight for prompt in self.prompts)

    def skip(self, cause: str, place: str, count: int = 1) -> None:
        self.skipped[cause] += count
        self.first_skipped.setdefault(cause, place)
