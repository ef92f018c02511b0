"""A server study: the gate's outcomes, the choice of an arm, and what clients saw."""

from collections.abc import Iterator
from typing import Any

from draftgate.report import plots
from draftgate.report.blocks import Block, Heading, Number, Paragraph, Plot, Table, Verdict
from draftgate.report.sources import Sources
from draftgate.report.text import TIMES, count, measured, memory, number, share, speedup, times
from draftgate.stats.load_rows import Load

_IDENTITIES = {"near_tie": "rounding", "mismatch": "fault", "unpaired": "not seen"}


def blocks(sources: Sources) -> Iterator[Block]:
    yield from _gate(sources)
    yield from _speed(sources)
    yield from _servers(sources)


def _gate(sources: Sources) -> Iterator[Block]:
    if not (summary := sources.summary("server_gate")):
        return
    yield Heading("Server gate")
    yield Table.of(
        sources.rows("server_gate", "arms"),
        {
            "Server": lambda row: row.arm,
            "Outcome": lambda row: Verdict(row.outcome),
            "Drafted": lambda row: count(row.drafted),
            "Accepted": lambda row: count(row.accepted),
            "Why": lambda row: row.reason,
        },
    )
    noise = "could not be measured"
    if summary["noise"] is not None:
        noise = f"was at most {summary['noise']:.3f} nats at {summary['noise_samples']} positions"
    yield Paragraph(
        "Each server is held to the ordinary one's first answers, the ordinary one too. Where a "
        "token differs, its regret is how much less likely the ordinary server finds it than its "
        f"own choice. That server's own noise {noise}, so a regret of up to {summary['limit']:.3f} "
        "nats counts as rounding.",
        "note",
    )
    yield Table.of(
        sources.rows("server_gate", "checks"),
        {
            "Server": lambda row: row.arm,
            "Case": lambda row: row.case,
            "Prompt": lambda row: row.prompt_id,
            "Outcome": lambda row: Verdict(_IDENTITIES.get(row.identity, row.identity)),
            "Tokens": lambda row: count(row.tokens),
            "Accepted": lambda row: count(row.accepted),
            "Largest regret": lambda row: number(row.largest_regret, ".3f"),
            "Fault": lambda row: row.breach,
        },
        "Every request of the gate",
    )


def _speed(sources: Sources) -> Iterator[Block]:
    if not (summary := sources.summary("server_baseline")):
        return
    yield Heading("Server speed")
    yield Table.of(
        sources.rows("server_baseline", "seen"),
        {
            "Stratum": lambda row: row.stratum,
            "Server": lambda row: row.arm,
            "Tokens/s": lambda row: measured(row.tokens_per_s),
            "First token": lambda row: _pair(row.first_token_p50_ms, row.first_token_p95_ms),
            "Token gap": lambda row: _pair(row.gap_p50_ms, row.gap_p95_ms),
            "Drafts accepted": lambda row: share(row.hit_rate),
            "Output from drafts": lambda row: share(row.drafted_share),
            "Client's share": lambda row: share(row.client_overhead),
        },
    )
    yield Paragraph(
        "Test prompts, one at a time. Times are in ms, as p50 / p95. Drafts are by the server's "
        "own counters. The client's share is what our clock shows beyond the server's own.",
        "note",
    )
    if len(gains := sources.rows("server_baseline", "gains")) > 1:
        finding = summary["limit"]["finding"]
        yield Plot(
            "server_baseline",
            "load",
            plots.svg(2.6, lambda figure: _draw(figure, gains)),
            f"{finding[0].upper()}{finding[1:]}. Gain is {summary['arm']} over the ordinary "
            "server, in tokens for each second that clients waited. At one client it is the "
            "decision's figure for all strata.",
        )
        yield Table.of(
            gains,
            {
                "Load": lambda row: Load(row.arrivals, row.level).name,
                "Serve": lambda row: Verdict(row.verdict),
                "Gain": lambda row: speedup(row.gain, row.low, row.high),
                "Why": lambda row: row.reason,
            },
        )
    yield Table.of(
        sources.rows("server_sweep", "swept"),
        {
            "Server": lambda row: row.arm,
            "Tune prompts": lambda row: count(row.prompts),
            "Speed-up": lambda row: times(row.speedup),
            "Drafts accepted": lambda row: share(row.hit_rate),
            "Faults": lambda row: count(row.faults),
        },
        "The tune split, which chose the arm and is no result",
    )


def _servers(sources: Sources) -> Iterator[Block]:
    if not (rows := sources.rows("server_gate", "servers")):
        return
    given = sources.setting("server_gate", "servers")
    yield Table.of(
        rows,
        {
            "Server": lambda row: row.arm,
            "Build": lambda row: row.build,
            "Model": lambda row: row.model,
            "Memory": lambda row: memory(row.resident_bytes) if row.resident_bytes else count(None),
            "Command or URL": lambda row: " ".join(
                filter(None, map(given[row.arm].get, ("command", "flags", "url")))
            ),
        },
        "The servers",
    )


def _pair(median_ms: float | None, tail_ms: float | None) -> Number:
    return Number(f"{measured(median_ms)} / {measured(tail_ms)}")


def _draw(figure: Any, gains: list[Any]) -> None:
    axes, shown = figure.subplots(), [row for row in gains if row.gain is not None]
    levels = [row.level for row in shown]
    axes.axhline(1, color=plots.MUTED, linewidth=1)
    axes.plot(levels, [row.gain for row in shown], "o-", color=plots.BLUE)
    for row in (row for row in shown if row.low is not None):
        axes.vlines(row.level, row.low, row.high, color=plots.BLUE, alpha=0.45, linewidth=3)
    axes.set_xscale("log", base=2)
    axes.minorticks_off()
    axes.set(xticks=levels, xlabel="clients at once", ylabel="gain", xmargin=0.12)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_major_formatter(f"{{x:g}}{TIMES}")
    axes.grid(axis="y")
