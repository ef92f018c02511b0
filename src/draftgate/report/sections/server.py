"""A server study: the gate's outcomes, the choice of an arm, and what clients saw."""

from collections.abc import Iterator

from draftgate.report.blocks import Block, Heading, Paragraph, Plot, Table, Verdict
from draftgate.report.sections.serving import gain_curves, gain_table
from draftgate.report.sources import Sources
from draftgate.report.text import (
    count,
    measured,
    memory,
    number,
    p50_p95,
    sentence,
    share,
    times,
)
from draftgate.subjects.server.records import Gate, ServerBaseline, endpoints_in

_IDENTITIES = {"near_tie": "rounding", "mismatch": "fault", "unpaired": "not explained"}


def blocks(sources: Sources) -> Iterator[Block]:
    yield from _gate(sources)
    yield from _speed(sources)
    yield from _servers(sources)


def _gate(sources: Sources) -> Iterator[Block]:
    if not (manifest := sources.manifest(Gate.JOB)):
        return
    summary = manifest.summary_as(Gate)
    yield Heading("Server gate")
    yield Table.of(
        sources.rows(Gate.JOB, "arms"),
        {
            "Server": lambda row: row.arm,
            "Outcome": lambda row: Verdict(row.outcome),
            "Drafted": lambda row: count(row.drafted),
            "Accepted": lambda row: count(row.accepted),
            "Why": lambda row: row.reason,
        },
    )
    noise = "could not be measured"
    if summary.noise is not None:
        noise = f"was at most {summary.noise:.3f} nats at {summary.noise_samples} positions"
    yield Paragraph(
        "Each server is held to the ordinary one's first answers, the ordinary one too. Where a "
        "token differs, its regret is how much less likely the ordinary server finds it than its "
        f"own choice. That server's own noise {noise}, so a regret of up to {summary.limit:.3f} "
        "nats counts as rounding.",
        "note",
    )
    yield Table.of(
        sources.rows(Gate.JOB, "checks"),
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
    if not (summary := sources.summary_of(ServerBaseline)):
        return
    yield Heading("Server speed")
    yield Table.of(
        sources.rows(ServerBaseline.JOB, "seen"),
        {
            "Stratum": lambda row: row.stratum,
            "Server": lambda row: row.arm,
            "Tokens/s": lambda row: measured(row.tokens_per_s),
            "First token": lambda row: p50_p95(row.first_token_p50_ms, row.first_token_p95_ms),
            "Token gap": lambda row: p50_p95(row.gap_p50_ms, row.gap_p95_ms),
            "Drafts accepted": lambda row: share(row.hit_rate),
            "Output from drafts": lambda row: share(row.drafted_share),
            "Client's share": lambda row: share(row.client_overhead),
        },
    )
    yield Paragraph(
        "Every test prompt that was timed, one at a time; a verdict may have settled on fewer. "
        "Times are in ms, as p50 / p95. Drafts are by the server's own counters. The client's "
        "share is what our clock shows beyond the server's own.",
        "note",
    )
    if len(gains := sources.rows(ServerBaseline.JOB, "gains")) > 1:
        yield Plot(
            ServerBaseline.JOB,
            "load",
            gain_curves(gains),
            f"{sentence(summary.limit.finding)} Gain is {summary.arm} over the ordinary server, in "
            "tokens for each second that clients waited. At one client it is the decision's "
            "figure for all strata.",
        )
        yield gain_table(sources, gains)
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
    if not (rows := sources.rows(Gate.JOB, "servers")):
        return
    given = endpoints_in(sources.jobs[Gate.JOB].manifest)
    yield Table.of(
        rows,
        {
            "Server": lambda row: row.arm,
            "Build": lambda row: row.build,
            "Model": lambda row: row.model,
            "Memory": lambda row: memory(row.resident_bytes) if row.resident_bytes else count(None),
            "Command or URL": lambda row: given[row.arm].line or given[row.arm].url,
        },
        "The servers",
    )
