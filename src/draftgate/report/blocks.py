"""What a section is made of. All text in a block is plain: each format escapes it in full."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

Tone = Literal["plain", "note", "warning", "alarm"]


class Number(str):
    """A cell that is set flush right."""


class Verdict(str):
    """A cell that is set as a badge, coloured by its word."""


@dataclass(frozen=True, slots=True)
class Heading:
    text: str
    level: Literal[1, 2, 3] = 2


@dataclass(frozen=True, slots=True)
class Paragraph:
    text: str
    tone: Tone = "plain"
    verdict: str = ""  # A badge before the text.


@dataclass(frozen=True, slots=True)
class Code:
    """One line, to be copied as it stands."""

    text: str


@dataclass(frozen=True, slots=True)
class Figure:
    label: str
    value: str
    note: str = ""


@dataclass(frozen=True, slots=True)
class Figures:
    """A few headline numbers, side by side."""

    figures: list[Figure]


@dataclass(frozen=True, slots=True)
class Table:
    header: list[str]  # Empty for a list of names and values.
    rows: list[list[str]]
    folded: str = ""  # The title under which it is folded away.

    @classmethod
    def of(
        cls, rows: Iterable[Any], columns: Mapping[str, Callable[[Any], str]], folded: str = ""
    ) -> "Table":
        cells = [[cell(row) for cell in columns.values()] for row in rows]
        return cls(list(columns), cells, folded)

    @classmethod
    def facts(cls, facts: Mapping[str, str | None], folded: str = "") -> "Table":
        return cls([], [[name, str(value)] for name, value in facts.items() if value], folded)

    def is_numeric(self, column: int) -> bool:
        return any(isinstance(row[column], Number) for row in self.rows)


@dataclass(frozen=True, slots=True)
class Plot:
    job: str  # Whose evidence it draws; MLflow shows it in that job's run too.
    name: str  # Fixed in the code, because it names the file.
    svg: bytes
    caption: str
    folded: str = ""

    @property
    def file(self) -> str:
        return f"plots/{self.job}.{self.name}.svg"


Block = Heading | Paragraph | Code | Figures | Table | Plot
