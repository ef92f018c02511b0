import json
import re
from dataclasses import asdict
from pathlib import Path

import pandas as pd
import pytest

from draftgate.cli import main as draftgate
from draftgate.errors import InputError
from draftgate.evidence.bundle import export
from draftgate.measure.ruling import Mismatch
from draftgate.pipeline.figures import main
from draftgate.report.blocks import Table
from draftgate.report.excerpts import columns_of
from draftgate.report.text import TIMES

ROOT = Path(__file__).parents[2]


def slot(excerpt):
    return f"<!-- figures {{{excerpt}}} -->\nold table\n<!-- end -->\n"


@pytest.fixture
def fill(tmp_path):
    def filled(text, *runs):
        page = tmp_path / "page.md"
        page.write_text(text)
        return main([str(page), *runs]), page.read_text()

    return filled


def test_tables_come_from_the_evidence_and_the_rest_of_the_page_stays(fill, finished):
    other = slot("run: other, facts: [Study]")
    page = (
        "Prose.\n"
        + slot("run: tiny, columns: [Stratum, Whole request], rows: '^copy .*chosen'")
        + other
        + slot("run: tiny,\n  facts: [Engine over generate]")
    )
    status, text = fill(page, f"tiny={finished.results}")
    arms = pd.read_parquet(finished.attempts("lookup_baseline")[-1] / "arms.parquet")
    (arm,) = arms.query("stratum == 'copy' and subset == 'all' and finalist").itertuples()
    gain = finished.evidence("lookup_baseline")["summary"]["engine_gain"]
    assert status == 0
    assert f"| copy | {arm.speedup:.2f}{TIMES} ({arm.low:.2f}" in text
    assert f"| Engine over generate | {gain:.2f}{TIMES}" in text
    assert text.startswith("Prose.\n")
    assert other in text
    assert text.count("| copy") == text.count("old table") == 1


def test_a_public_bundle_gives_the_figures_of_its_results(fill, finished, tmp_path):
    page = slot("run: tiny, columns: [Stratum, Serve, Speed-up]") + slot(
        "run: tiny, facts: [Policy, Intervals, Gain over the best free drafter]"
    )
    bundle = tmp_path / "study.tar.gz"
    export(finished.results, bundle, include_private=False)
    status, text = fill(page, f"tiny={bundle}")
    assert (status, text) == fill(page, f"tiny={finished.results}")
    assert status == 0
    report = (finished.results / "report" / "latest" / "report.md").read_text()
    assert re.search(r"\| Intervals \| .*", text)[0] in report


def test_damaged_evidence_is_not_quoted(fill, results, capsys):
    results.spoil("baseline_timing", "rounds.parquet")
    page = slot("run: tiny, facts: [Study]")
    assert fill(page, f"tiny={results.root}") == (1, page)
    assert "does not verify" in capsys.readouterr().err


def test_a_benchmark_is_quoted_as_it_was_printed(fill, tmp_path, capsys):
    sizes = ["--tokens", "8", "--contexts", "40", "--per-category", "1", "--peer-bits"]
    raw = tmp_path / "raw.json"
    assert draftgate(["bench", "--model", "builtin:tiny", *sizes, "--json", str(raw)]) == 0
    printed = capsys.readouterr().out
    _, text = fill(slot("run: bench"), f"bench={raw}")
    assert "over generate" in printed
    assert printed in text
    assert fill(text, f"bench={raw}") == (0, text)


def test_a_part_of_a_benchmark_is_quoted_with_what_went_wrong_in_the_rest(fill, tmp_path, capsys):
    raw = json.loads((ROOT / "tests" / "bench" / "released.json").read_text())
    raw["finished"] = False
    raw["runs"][0]["mismatch"] = asdict(Mismatch(3, 10, 11, margin=0.5, near_tie=False))
    (tmp_path / "raw.json").write_text(json.dumps(raw))
    run = f"bench={tmp_path / 'raw.json'}"
    _, text = fill(slot("run: bench, parts: [load]"), run)
    assert "A closed loop" in text
    assert "whole requests" not in text
    assert "did not finish" in text
    assert "position=3" in text
    assert fill(slot("run: bench, parts: [lode]"), run)[0] == 1
    assert "no part lode" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        (slot("run: other"), "no run named tiny"),
        (slot("run: tiny, colums: [Arm]"), "is no excerpt"),
        ("<!-- figures {run: tiny} -->\nProse.\n" + slot("run: tiny"), "end --> of its own"),
        (slot("run: tiny"), "not written by draftgate bench"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(fill, tmp_path, capsys, page, cause):
    (tmp_path / "other.json").write_text("{}")
    assert fill(page, f"tiny={tmp_path / 'other.json'}") == (1, page)
    assert cause in capsys.readouterr().err


def test_an_excerpt_that_would_be_empty_is_refused():
    blocks = [Table(["a", "b"], [["1", "2"]]), Table(["b", "a"], [["3", "4"]])]
    assert columns_of(blocks, ["a"], nth=2).rows == [["4"]]
    with pytest.raises(InputError, match="0 of the report's tables"):
        columns_of(blocks, ["a", "c"])
    with pytest.raises(InputError, match="no row"):
        columns_of(blocks, ["a"], rows="5")
