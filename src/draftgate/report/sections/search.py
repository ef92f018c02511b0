"""The search for a server's flags, what its passes cost, and where a request's time goes."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from matplotlib.ticker import NullLocator

from draftgate.report import plots
from draftgate.report.blocks import Block, Heading, Paragraph, Plot, Table
from draftgate.report.searched import coverage, why_it_gains_little
from draftgate.report.sources import Sources
from draftgate.report.text import count, measured, memory, number, share, times
from draftgate.stats.outcomes import Serve
from draftgate.study.verdicts import Decision, Searched
from draftgate.subjects.server.records import Gate
from draftgate.subjects.server.search.records import COSTS, STANDINGS

_REPLAY = {True: "agrees", False: "differs", None: None}


def blocks(sources: Sources) -> Iterator[Block]:
    gate, decision = sources.manifest(Gate.JOB), sources.basis.decision
    if gate and (searched := gate.summary_as(Gate).searched) and searched.methods:
        yield from _search(sources, searched, decision)
        yield from _costs(sources)
    if decision:
        yield from _time(decision)


def _search(sources: Sources, searched: Searched, decision: Decision | None) -> Iterator[Block]:
    rows = sources.rows(Gate.JOB, STANDINGS.name)
    yield Heading("The search")
    yield Paragraph(" ".join(coverage(searched)))
    if decision and decision.overall and decision.overall.speedup and searched.predicted:
        yield Paragraph(
            f"For {searched.arm}, the tune split predicted {times(searched.predicted)}, and the "
            f"test split gave {times(decision.overall.speedup)}."
        )
    if any(row.length for row in rows):
        yield Plot(
            Gate.JOB,
            "search",
            plots.svg(3.4, lambda figure: _draw(figure, rows)),
            "Speed against the longest draft, on the tune split. A line is the prediction for a "
            "method's best setting at each length. A dot is a setting that ran live, with its "
            "measured speed carried over from the requests that it had to all of them.",
        )
    figures = {
        "Setting": lambda row: row.arm,
        "Predicted": lambda row: times(row.predicted),
        "Estimate": lambda row: times(row.estimate),
        "Under load": lambda row: times(row.loaded),
    }
    live = {
        "Live requests": lambda row: count(row.prompts),
        "Predicted there": lambda row: times(row.predicted_there),
        "Measured there": lambda row: times(row.measured),
        "Replay": lambda row: _REPLAY[row.replay_agrees],
        "Extra memory": lambda row: (
            count(None) if row.extra_bytes is None else memory(row.extra_bytes)
        ),
    }
    yield Table.of([row for row in rows if row.prompts or row.arm == searched.arm], figures | live)
    yield Paragraph(
        "These figures chose the setting, and are no result. A prediction is a setting's drafts "
        "on the ordinary server's outputs, at the prices of live passes. The estimate corrects it "
        "by what was measured. Replay says whether our copy of the method's rule gave the counts "
        "that the server did. Extra memory is the host's, just after the start.",
        "note",
    )
    yield Table.of(rows, figures | {"Flags": lambda row: row.flags or None}, "Every setting")


def _draw(figure: Any, rows: list[Any]) -> None:
    axes, by_method = figure.subplots(), defaultdict[str, list[Any]](list)
    for row in (row for row in rows if row.length):
        by_method[row.method].append(row)
    axes.axhline(1, color=plots.GREY, linewidth=0.8)
    for method, own in by_method.items():
        best = dict(sorted((row.length, row.predicted) for row in own if row.predicted))
        style = {"marker": "o", "markevery": [], "label": plots.label(method, 1.8)}
        (line,) = axes.plot([*best], [*best.values()], linestyle="-" if best else "", **style)
        for row in (row for row in own if row.measured):
            scale = row.predicted / row.predicted_there if row.predicted else 1.0
            axes.plot(row.length, row.measured * scale, "o", color=line.get_color(), markersize=6)
    longest = max(row.length or 1 for row in rows)
    ticks = [one for one in (1, 2, 4, 8, 16, 32) if one <= longest]
    axes.set(xscale="log", xlabel="Longest draft, in tokens", ylabel="Speed-up")
    axes.set_xticks(ticks, [*map(str, ticks)])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.grid(axis="y")
    plots.legend(figure)


def _costs(sources: Sources) -> Iterator[Block]:
    if not (rows := sources.rows(Gate.JOB, COSTS.name)):
        return
    contexts = sorted({row.context for row in rows})
    usual = [
        row for row in rows if row.context == contexts[len(contexts) // 2] and row.clients == 1
    ]
    columns = {
        "Drafter": lambda row: row.drafter or "lookup",
        "Clients": lambda row: count(row.clients),
        "Context": lambda row: count(row.context),
        "Rows": lambda row: count(row.width),
        "Pass (ms)": lambda row: measured(row.ms),
        "Steps": lambda row: number(row.steps),
        "Break-even accepted tokens": lambda row: number(max(0.0, row.steps - 1)),
    }
    yield Heading("What a pass costs", level=3)
    yield Table.of(usual, columns)
    yield Paragraph(
        "A pass checks a draft: it has a row for each drafted token, and one more. Its cost is in "
        "steps of the ordinary server at the same load, with the drafter's own work. It repays "
        "that from so many accepted tokens. The figures are a line fitted to the live requests, "
        "so those beyond their widths are extrapolated.",
        "note",
    )
    yield Table.of(rows, columns, "By context and clients")


def _time(decision: Decision) -> Iterator[Block]:
    if not (spent := decision.spent):
        return
    yield Heading("Where a request's time goes")
    yield Table.of(
        [("ordinary", spent.ordinary_ms), (decision.arm, spent.arm_ms)],
        {
            "Server": lambda row: row[0],
            "To the first token (ms)": lambda row: measured(row[1][0]),
            "Decoding (ms)": lambda row: measured(row[1][1]),
            "Prefill's share": lambda row: share(row[1][0] / sum(row[1])),
        },
    )
    pays = decision.overall and decision.overall.verdict is Serve.ON
    causes = "" if pays else why_it_gains_little(spent).replace("Why:", "Why it gains no more:")
    yield Paragraph(f"Means of the test requests, one at a time. {causes}".rstrip(), "note")
