"""The prompts, and how much of each stratum's output is copied from them."""

from collections.abc import Iterator

from draftgate.report.blocks import Block, Heading, Paragraph, Table
from draftgate.report.sources import Sources
from draftgate.report.text import count, several, share
from draftgate.report.traffic import traffic_account, traffic_caveats
from draftgate.study.records import Workload


def blocks(sources: Sources) -> Iterator[Block]:
    if not (summary := sources.summary_of(Workload)):
        return
    splits = ", ".join(f"{amount:,} {split}" for split, amount in summary.prompts.items())
    skipped = 0 if (shares := summary.shares) else summary.skipped_overlong
    yield Heading("Workload and copied share")
    yield Paragraph(
        f"Prompts: {splits}, split by source document."
        + (f" Left out as too long: {several(skipped, 'prompt')}." if skipped else "")
    )
    yield from (Paragraph(note, "warning") for note in traffic_caveats(sources.basis))
    yield from map(Paragraph, traffic_account(sources.basis, sources.settings.decoding))
    if len(shares) > 1:
        mix = sources.rows(Workload.JOB, "mix")
        yield Table.of(
            mix,
            {
                "Stratum": lambda row: row.stratum,
                "Requests in the file": lambda row: count(row.requests),
                "Share": lambda row: share(shares[row.stratum]),
                **({"Holds": lambda row: row.bounds} if mix[0].bounds else {}),
            },
        )
        yield Paragraph("A speed-up over all strata weighs each by this share.", "note")
    if strata := sources.rows("lookup_baseline", "strata"):
        yield Table.of(
            strata,
            {
                "Stratum": lambda row: row.stratum,
                "Test documents": lambda row: count(row.documents),
                "Prompts": lambda row: count(row.prompts),
                "Looping": lambda row: count(row.looping_prompts),
                "Mean prompt tokens": lambda row: count(row.mean_prompt_tokens),
                "Mean output tokens": lambda row: count(row.mean_output_tokens),
                "Copied": lambda row: share(row.copied_share),
            },
        )
        yield Paragraph("Copied: output tokens that lie in a 4-gram of their prompt.", "note")
