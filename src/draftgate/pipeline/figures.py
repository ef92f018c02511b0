"""Write a Markdown page's tables from verified evidence. `make figures` runs this.

A table stands between `<!-- figures {run: NAME, ...} -->` and `<!-- end -->`. The YAML in the
first comment is an `Excerpt`. A benchmark is quoted whole, unless it names `parts`.
"""

import argparse
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import yaml
from pydantic import TypeAdapter, ValidationError

from draftgate.errors import DraftgateError, EvidenceError, InputError
from draftgate.evidence.attempts import Inspector
from draftgate.evidence.bundle import unpacked
from draftgate.evidence.hashing import write_text
from draftgate.evidence.verify import verify
from draftgate.report.blocks import Table
from draftgate.report.excerpts import columns_of, facts_of
from draftgate.report.markdown import to_markdown
from draftgate.report.pages import build
from draftgate.report.sources import Sources
from draftgate.report.studies import read_studies
from draftgate.settings.base import Count, Section

_OPENING = "<!-- figures "
_SLOT = re.compile(
    rf"^({_OPENING}(\{{[^>]*\}}) -->\n)(?:(?!{_OPENING}).*\n)*?(<!-- end -->)$", re.MULTILINE
)


class Excerpt(Section):
    run: str
    facts: list[str] = []
    columns: list[str] = []
    rows: str = ""
    nth: Count = 1
    parts: list[str] = []
    studies: dict[str, Count] = {}  # Of several in a bundle: a label, and its place in their order.


def fill(page: str, runs: Mapping[str, Path]) -> str:
    """The page with the tables of these runs written again. Those of other runs stay."""
    slots = {found[2]: _excerpt(found[2]) for found in _SLOT.finditer(page)}
    if len(_SLOT.findall(page)) != len(re.findall(f"^{_OPENING}", page, re.MULTILINE)):
        raise InputError("a figures comment is malformed, or has no <!-- end --> of its own")
    if unused := runs.keys() - {excerpt.run for excerpt in slots.values()}:
        raise InputError(f"the page quotes no run named {min(unused)}")
    quote = {
        name: _bench(path) if path.suffix == ".json" else _study(path, own)
        for name, path in runs.items()
        for own in [[excerpt for excerpt in slots.values() if excerpt.run == name]]
    }

    def filled(found: re.Match[str]) -> str:
        if (excerpt := slots[found[2]]).run not in quote:
            return found[0]
        return f"{found[1]}\n{quote[excerpt.run](excerpt)}\n{found[3]}"

    return _SLOT.sub(filled, page)


def _excerpt(text: str) -> Excerpt:
    try:
        return Excerpt.model_validate(yaml.safe_load(text))
    except (yaml.YAMLError, ValidationError) as error:
        raise InputError(f"{text} is no excerpt: {error}") from error


def _study(results: Path, excerpts: Sequence[Excerpt]) -> Callable[[Excerpt], str]:
    if faults := verify(results).faults:
        raise EvidenceError(f"{results} does not verify: {faults[0]}")
    with unpacked(results) as root:
        studies = read_studies(Inspector(root))
        needed = {place - 1 for one in excerpts for place in one.studies.values() or [len(studies)]}
        if max(needed) >= len(studies):
            raise InputError(f"{results} has only {len(studies)} studies")
        reports = {at + 1: build(Sources.published(studies[at])) for at in needed}

    def columns(excerpt: Excerpt, place: int) -> Table:
        return columns_of(reports[place], excerpt.columns, excerpt.rows, excerpt.nth)

    def quote(excerpt: Excerpt) -> str:
        if bool(excerpt.facts) == bool(excerpt.columns):
            raise InputError(f"an excerpt of {excerpt.run} needs either facts or columns")
        if excerpt.facts:
            place = next(iter(excerpt.studies.values()), len(studies))
            return to_markdown([facts_of(reports[place], excerpt.facts)])
        if not excerpt.studies:
            return to_markdown([columns(excerpt, len(studies))])
        rows = [
            [label, *row]
            for label, place in excerpt.studies.items()
            for row in columns(excerpt, place).rows
        ]
        return to_markdown([Table(["Run", *excerpt.columns], rows)])

    return quote


def _bench(file: Path) -> Callable[[Excerpt], str]:
    from draftgate.bench.records import Benchmark  # These two load torch.
    from draftgate.bench.text import render

    try:
        benchmark = TypeAdapter(Benchmark).validate_json(file.read_bytes())
    except ValidationError as error:
        raise InputError(f"{file} was not written by draftgate bench --json") from error
    return lambda excerpt: render(benchmark, excerpt.parts) + "\n"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="write a page's tables from verified evidence")
    parser.add_argument("page", type=Path)
    parser.add_argument(
        "runs", nargs="+", metavar="NAME=PATH", help="a bundle, results, or a file of bench --json"
    )
    arguments = parser.parse_args(argv)
    runs = {name: Path(path) for name, _, path in (run.partition("=") for run in arguments.runs)}
    try:
        write_text(arguments.page, fill(arguments.page.read_text(encoding="utf-8"), runs))
    except (DraftgateError, OSError) as error:
        print(f"figures: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
