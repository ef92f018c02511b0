"""Latency as a caller sees it. Cold calls stand apart."""

from collections.abc import Iterator

from draftgate.evidence.names import POOLED
from draftgate.report.blocks import Block, Heading, Paragraph, Table
from draftgate.report.sources import Sources, arm_name
from draftgate.report.text import count, measured, memory, p50_p95


def blocks(sources: Sources) -> Iterator[Block]:
    if not (arms := sources.arms()):
        return
    columns = {
        "Arm": arm_name,
        "Requests": lambda arm: count(arm.requests),
        "Tokens/s": lambda arm: measured(arm.tokens_per_s),
        "Request": lambda arm: p50_p95(arm.latency_p50_ms, arm.latency_p95_ms),
        "Decode": lambda arm: p50_p95(arm.decode_p50_ms, arm.decode_p95_ms),
        "First token": lambda arm: p50_p95(arm.first_token_p50_ms, arm.first_token_p95_ms),
        "Token gap": lambda arm: p50_p95(arm.gap_p50_ms, arm.gap_p95_ms),
        "Longest gap": lambda arm: measured(arm.gap_max_ms),
    }
    yield Heading("Latency")
    pooled = [arm for arm in arms if arm.stratum == POOLED and not arm.cap]
    pooled = [arm for arm in pooled if arm.prompts == max(one.prompts for one in pooled)]
    yield Table.of(sorted(pooled, key=lambda arm: arm.finalist), columns)
    yield Paragraph(
        "All strata, warm, one request at a time; ms, as p50 / p95. Tokens/s is all tokens over "
        "all time. The tokens of one round arrive together, with no gap between them.",
        "note",
    )
    yield Table.of(
        arms,
        {
            "Stratum": lambda arm: arm.stratum,
            **columns,
            "Peak memory": lambda arm: memory(arm.peak_memory_bytes),
        },
        "Every stratum and arm",
    )
    requests = sources.rows("baseline_timing", "requests")
    yield Table.of(
        [request for request in requests if request.condition in ("cold", "warmup")],
        {
            "Arm": lambda request: request.arm,
            "Call": lambda request: request.condition,
            "Output tokens": lambda request: count(request.output_tokens),
            "First token (ms)": lambda request: measured(request.prefill_ms),
            "Request (ms)": lambda request: measured(request.total_ms),
        },
        "Cold calls and warm-ups, which no other figure includes",
    )
