import re
from pathlib import Path

import pytest

from draftgate.pipeline.figures import fill

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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


def test_the_benchmarks_tables_are_those_of_their_raw_figures():
    runs = {path.stem: path for path in (ROOT / "docs" / "benchmarks").glob("*.json")}
    page = (ROOT / "docs" / "measurements.md").read_text()
    assert runs
    assert fill(page, runs) == page
