import re
import tomllib
from pathlib import Path

import pytest

from draftgate.pipeline.figures import fill

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MEASUREMENTS = (ROOT / "docs" / "measurements.md").read_text()
SLOT = re.compile(r"<!-- figures \{run: ([\w-]+)(.*?)<!-- end -->", re.DOTALL)
PUBLISHED = {
    path.name.partition(".")[0]: path
    for pattern in ("benchmarks/*.json", "studies/*.tar.*")
    for path in (ROOT / "docs").glob(pattern)
}


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.+)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def figures(text):
    """Each speed-up, with its interval if it has one, and each percentage."""
    plain = text.replace("\N{MULTIPLICATION SIGN}", "x").replace("\N{EN DASH}", "-")
    plain = re.sub(r"x \| (\d\.\d\d+-\d\.\d\d+)", r"x (\1)", plain)  # In the next column.
    return set(re.findall(r"\d+\.\d+x(?: \(\d\.\d\d+-\d\.\d\d+\))?|\d+(?:\.\d+)?%", plain))


def test_the_protocol_page_names_only_tests_that_exist():
    rows = re.findall(r"\| `([\w/]+): (\w+)` \|", (ROOT / "docs" / "protocol.md").read_text())
    assert rows
    for place, name in rows:
        file = ROOT / "tests" / place
        assert f"def test_{name}(" in file.with_name(f"test_{file.name}.py").read_text(), place


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_to_a_file_leads_to_one(page):
    links = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_to_a_heading_leads_to_one(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", page.read_text())
    lost = [
        (file, name)
        for file, name in links
        if name not in anchors(page.parent / file if file else page)
    ]
    assert lost == []


def test_the_glossary_explains_the_reports_terms_as_the_report_does():
    terms = tomllib.loads((ROOT / "src" / "draftgate" / "report" / "terms.toml").read_text())
    glossary = (ROOT / "docs" / "glossary.md").read_text().lower()
    rows = [f"| {term} | {one['means']} |".lower() for term, one in terms.items()]
    assert rows
    assert [row for row in rows if row not in glossary] == []


def test_the_published_evidence_verifies_and_gives_the_tables_that_quote_it():
    assert PUBLISHED
    assert fill(MEASUREMENTS, PUBLISHED) == MEASUREMENTS


def test_every_table_of_the_measurements_is_written_from_published_evidence():
    assert {run for run, _ in SLOT.findall(MEASUREMENTS)} == PUBLISHED.keys()
    assert [line for line in SLOT.sub("", MEASUREMENTS).splitlines() if line.startswith("|")] == []


@pytest.mark.parametrize("page", ["README.md", "docs/measurements.md"])
def test_every_figure_outside_those_tables_is_in_one(page):
    evidenced = figures("".join(table for _, table in SLOT.findall(MEASUREMENTS)))
    quoted = figures(SLOT.sub("", (ROOT / page).read_text()))
    assert quoted
    assert quoted - evidenced == set()


def test_every_speedup_of_the_readme_has_its_interval():
    """Which also keeps it from matching another table's figure by chance."""
    assert [one for one in figures((ROOT / "README.md").read_text()) if one.endswith("x")] == []


def test_no_bundle_is_over_five_megabytes():
    assert max(path.stat().st_size for path in PUBLISHED.values()) <= 5_000_000
