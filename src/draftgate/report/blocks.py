"""What a section is made of. All text in a block is plain: each format escapes it in full."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Tone = Literal["plain", "note", "warning", "alarm"]
DASH = "\N{EN DASH}"  # In place of a value that there is not.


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
    leads: bool = False  # It belongs with the block that follows.


@dataclass(frozen=True, slots=True)
class Code:
    """To be copied as it stands. Each line stays one, whatever it holds."""

    lines: list[str]


@dataclass(frozen=True, slots=True)
class Answer:
    question: str
    verdict: str  # A word or three.
    text: str
    caveats: list[str] = field(default_factory=list)
    code: str = ""  # A line to copy.


@dataclass(frozen=True, slots=True)
class Cards:
    answers: list[Answer]


@dataclass(frozen=True, slots=True)
class Terms:
    meanings: dict[str, str]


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
        cls,
        rows: Iterable[Any],
        columns: Mapping[str, Callable[[Any], str | None]],
        folded: str = "",
    ) -> "Table":
        cells = ([cell(row) for cell in columns.values()] for row in rows)
        shown = [[DASH if text is None else text for text in row] for row in cells]
        return cls(list(columns), shown, folded)

    @classmethod
    def facts(cls, facts: Mapping[str, str | None], folded: str = "") -> "Table":
        return cls([], [[name, str(value)] for name, value in facts.items() if value], folded)

    def is_numeric(self, column: int) -> bool:
        return any(isinstance(row[column], Number) for row in self.rows)


@dataclass(frozen=True, slots=True)
class Drawing:
    """SVG for a desk's screen, and for a phone's."""

    wide: bytes
    narrow: bytes


@dataclass(frozen=True, slots=True)
class Plot:
    job: str  # Whose evidence it draws; MLflow shows it in that job's run too.
    name: str  # Fixed in the code, because it names the file.
    drawing: Drawing
    caption: str
    folded: str = ""

    @property
    def file(self) -> str:
        return f"plots/{self.job}.{self.name}.svg"


Block = Heading | Paragraph | Code | Cards | Terms | Figures | Table | Plot
