import re
import runpy
from pathlib import Path

import pytest

from draftgate.evidence.verify import verify
from draftgate.pipeline.figures import fill

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
MEASUREMENTS = (ROOT / "docs" / "measurements.md").read_text()
SLOT = re.compile(r"<!-- figures \{run: ([\w-]+)(.*?)<!-- end -->", re.DOTALL)
PUBLISHED = {
    path.name.partition(".")[0]: path
    for pattern in ("benchmarks/*.json", "studies/*.tar.*")
    for path in (ROOT / "docs").glob(pattern)
}
QUOTED = {name: path for name, path in PUBLISHED.items() if f"{{run: {name}," in MEASUREMENTS}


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
    page = ROOT / "docs" / "reference" / "requirements.md"
    rows = re.findall(r"\| `([\w/]+): (\w+)` \|", page.read_text())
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


def test_the_glossary_and_the_settings_are_what_make_docs_writes():
    pages = runpy.run_path(ROOT / "docs" / "generate.py")["pages"]()
    assert [page.name for page, text in pages.items() if page.read_text() != text] == []
    written = "".join(pages.values())
    assert "| `gate.alpha` | `0.01` | The chance that" in written
    assert "| stratum | One kind of prompt |" in written


@pytest.mark.slow
def test_the_published_evidence_verifies_and_gives_the_tables_that_quote_it():
    assert QUOTED
    assert fill(MEASUREMENTS, QUOTED) == MEASUREMENTS
    for name in PUBLISHED.keys() - QUOTED.keys():
        assert verify(PUBLISHED[name]).faults == []


def test_every_table_of_the_measurements_is_written_from_published_evidence():
    assert {run for run, _ in SLOT.findall(MEASUREMENTS)} == QUOTED.keys()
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


def test_every_published_study_has_its_disclosures_beside_it():
    beside = (ROOT / "docs" / "studies" / "README.md").read_text()
    bundles = {name for name, path in PUBLISHED.items() if path.suffix != ".json"}
    assert bundles - {*re.findall(r"^## ([\w-]+)", beside, re.MULTILINE)} == set()


def test_no_bundle_is_over_five_megabytes():
    assert max(path.stat().st_size for path in PUBLISHED.values()) <= 5_000_000
