"""What a reader who has not met our words gets: each term explained, and legible plots."""

import re
from xml.etree import ElementTree

from draftgate.evidence.view import Finished
from draftgate.report.blocks import Plot, Terms
from draftgate.report.glossary import text_of
from draftgate.report.pages import build
from draftgate.report.sources import Sources


def test_every_drafter_is_explained_once_where_it_first_appears_and_plots_suit_a_phone(results):
    sources = Sources.of(Finished(results.folder("report")), include_private=False)
    blocks = build(sources)
    names = {
        row.drafter
        for job in ("draft_sweep", "pilot_sweep")
        for row in sources.rows(job, "predictions")
    }
    shown = names & {*re.findall(r"\w+", " ".join(map(text_of, blocks)))}
    assert shown >= {"lookup", "auto_ngram"}
    assert any(name.startswith("pilot_") for name in shown)  # Timings decide which are finalists.
    for name in {*shown, "stratum", "prefill", "cap"}:
        first = next(
            at for at, one in enumerate(blocks) if re.search(rf"\b{name}\b", text_of(one), re.I)
        )
        [told] = (
            at for at, one in enumerate(blocks) if isinstance(one, Terms) and name in one.meanings
        )
        assert told <= first + 4, name

    drawn = [block for block in blocks if isinstance(block, Plot)]
    assert len(drawn) > 8
    for plot in drawn:
        width_pt = float(ElementTree.fromstring(plot.drawing.narrow).get("width")[:-2])
        sizes_pt = re.findall(r"font(?:-size)?: ([\d.]+)px", plot.drawing.narrow.decode())
        assert min(map(float, sizes_pt)) * 362 / width_pt >= 10, plot.name
