"""The prompts, and how much of each stratum's output is copied from them."""

from collections.abc import Iterator

from draftgate.report.blocks import Block, Heading, Paragraph, Table
from draftgate.report.sources import Sources
from draftgate.report.text import count, several, share


def blocks(sources: Sources) -> Iterator[Block]:
    if not (summary := sources.summary("workload")):
        return
    splits = ", ".join(f"{amount:,} {split}" for split, amount in summary["prompts"].items())
    skipped = summary["skipped_overlong"]
    yield Heading("Workload and copied share")
    yield Paragraph(
        f"Prompts: {splits}, split by source document."
        + (f" Left out as too long: {several(skipped, 'prompt')}." if skipped else "")
    )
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
