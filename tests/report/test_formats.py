import html
import re
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from draftgate.evidence.redact import redact, redact_override, redact_text
from draftgate.report import plots
from draftgate.report.blocks import (
    Answer,
    Cards,
    Code,
    Figure,
    Figures,
    Heading,
    Paragraph,
    Table,
    Terms,
    Verdict,
)
from draftgate.report.html import to_html
from draftgate.report.markdown import to_markdown
from draftgate.report.text import measured, one_line, speedup

PIECES = [*"\\`*_[]()<>|#~$&!-+=.:1a \n", "<b>", "&lt;", "[a](http://b)", "1. ", "___", "\\|"]
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def blocks_with(text):
    return [
        Heading(text, 1),
        Paragraph(text),
        Paragraph(text, "warning"),
        Figures([Figure(text, text, text)]),
        Cards([Answer("Why?", "on", text, [text], text)]),
        Code([text, text]),
        Terms({"a": text}),
        Table([text, "b"], [[text, Verdict("on")]], folded=text),
    ]


def tags(page):
    return re.findall(r"</?(\w+)", page)


@pytest.mark.parametrize(
    "render", [to_html, lambda blocks: MARKDOWN.render(to_markdown(blocks))], ids=["html", "md"]
)
@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join).filter(str.strip))
def test_users_text_adds_no_markup_and_loses_no_letter(render, text):
    page = render(blocks_with(text))
    assert tags(page) == tags(render(blocks_with("plain")))
    for tag in ("h1", "p", "td"):
        shown = re.search(f"<{tag}(?: [^>]*)?>(.*?)</{tag}>", page)[1]
        assert html.unescape(shown).strip() == one_line(text).strip()


@pytest.mark.parametrize("name", [r"$\frac{a}{$", "<g>&", "要約", "bell\x07"])
def test_a_plot_shows_a_name_as_it_is(name):
    drawn = plots.svg(1, lambda figure: plots.name_rows(figure.subplots(), [plots.label(name)]))
    assert name.strip("\x07") in ElementTree.fromstring(drawn.wide).itertext()


def test_long_names_that_differ_at_the_end_stay_apart_when_cut():
    first, second = (plots.label("a long name " * 20 + ending) for ending in ("v1", "v2"))
    assert first != second
    assert len(first) < 60


def test_numbers_keep_three_digits_and_show_what_is_missing():
    values = [measured(value) for value in (0.02381, 5.474, 4211.2, 0, None)]
    assert values == ["0.0238", "5.47", "4,211", "0", "\N{EN DASH}"]
    assert "(" not in speedup(1.5, None, None)


def test_paths_lose_their_folders_and_other_text_stays():
    config = {"path": "in/p.csv", "model": "org/name", "a": ["~/ann lee/m"], "x": "1/2 or a/b/c"}
    config["keeps"] = ["/v1/chat/completions max_tokens"]
    assert redact(config) == config | {"path": "…/p.csv", "a": ["…/m"]}
    assert redact_override("target.model='/home/ann lee/m'") == "target.model=…/m"
    assert redact_override("workload.path=null") == "workload.path=null"
    assert redact({"path": "cached"}) == {"path": "cached"}
    assert redact_override("+drafters.a={path:/home/ann/d}") == "+drafters.a={path:…/d}"
    said = redact_text("/home/ann lee/p.csv: see https://a.org/b/c", ["/home/ann lee/p.csv"])
    assert said == "…/p.csv: see https://a.org/b/c"


def test_a_legend_takes_more_rows_rather_than_leave_its_figure():
    shares = []

    def draw(figure):
        axes = figure.subplots()
        for at in range(7):
            axes.plot([0, at], label=f"the busiest minute of log {at}")
        plots.legend(figure)
        (legend,) = figure.legends
        assert len(legend.texts) == 7
        shares.append(legend.get_window_extent().width / figure.bbox.width)

    plots.svg(2, draw)
    assert len(shares) == 2
    assert all(0.4 < share <= 1 for share in shares)
