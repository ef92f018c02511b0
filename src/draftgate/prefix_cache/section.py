"""The prefix cache of the next-concept model: its gate, its cost and its answers."""

from collections.abc import Iterator
from typing import Any

from draftgate.evidence.records import Manifest
from draftgate.prefix_cache.records import (
    Bench,
    Gate,
    Quality,
    QualityRow,
    SpeedupRow,
    Timing,
    TimingJob,
    Trained,
)
from draftgate.report import plots
from draftgate.report.blocks import Block, Figure, Figures, Heading, Number, Paragraph, Plot, Table
from draftgate.report.sources import Sources
from draftgate.report.text import TIMES, count, interval, measured, number, several, share, times
from draftgate.settings.prefix_cache import RequestSettings


def blocks(sources: Sources) -> Iterator[Block]:
    if not sources.jobs.keys() & {Gate.JOB, Bench.JOB}:
        return
    yield Heading("Prefix cache")
    yield Paragraph(
        "This concerns the next-concept model that the pilot trains, and not your model's serving.",
        "note",
    )
    if bench := sources.summary_of(Bench):
        timed = sources.jobs[Timing.JOB].manifest
        yield from _headline(bench, timed.summary_as(Timing))
        yield from _costs(bench, timed.settings_as(TimingJob).timing)
        yield from _answers(sources, timed.summary_as(Timing))
        yield from _set_up(sources, bench, timed)
    yield from _gate(sources)


def _headline(bench: Bench, model: Timing) -> Iterator[Block]:
    yield Paragraph(f"{bench.recommendation.reason}.", verdict=bench.recommendation.verdict)
    if figures := [
        Figure(f"Batch {row.batch}", times(row.speedup), _against(row))
        for row in bench.speedups.values()
    ]:
        yield Figures(figures)
    yield Paragraph(
        f"A next-concept model answers {model.size}{TIMES}{model.size} Sudoku in "
        f"{len(model.levels)} levels. The cache cuts the positions that it computes from "
        f"{count(model.uncached_positions)} to {count(model.cached_positions)} a board. "
        f"Speed-ups compare total times, with {bench.confidence:.0%} intervals over "
        "repetitions, against the faster uncached path: split repeats the cached path's "
        "operations at every level, and joint is one plain forward a level.",
        "note",
    )


def _against(row: SpeedupRow) -> str:
    return f"{interval(row.low, row.high)}, against {row.against}"


def _costs(bench: Bench, timing: RequestSettings) -> Iterator[Block]:
    yield Heading("Time and memory", level=3)
    yield Table.of(
        bench.costs.values(),
        {
            "Batch": lambda row: count(row.batch),
            "Path": lambda row: row.path,
            "First call (ms)": lambda row: measured(row.first_call_ms),
            "p50 (ms)": lambda row: measured(row.p50_ms),
            "p95 (ms)": lambda row: measured(row.p95_ms),
            "Total (s)": lambda row: measured(row.total_ms / 1e3),
            "Boards/s": lambda row: measured(row.boards_per_s),
            "Cache (MB)": lambda row: number(row.payload_bytes / 1e6 or None),
            "Peak (MB)": lambda row: number(row.peak_bytes / 1e6),
        },
    )
    for row in bench.skipped:
        yield Paragraph(f"Batch {row.batch:,} was skipped: it {row.reason}.", "warning")
    yield Paragraph(
        f"{several(timing.repetitions, 'interleaved repetition')} after a first call and "
        f"{several(timing.warmups, 'warm-up')}, each from puzzles to tokens in host memory, "
        "with a new cache. Only the first row's first call found the process cold. The peak is "
        "the most that one request held in tensors, without the weights.",
        "note",
    )


def _answers(sources: Sources, model: Timing) -> Iterator[Block]:
    yield Heading("Answers", level=3)
    yield Table.of(
        sources.rows(Bench.JOB, "quality"),
        {
            "Difficulty": lambda row: row.difficulty,
            "Path": lambda row: row.path,
            "Boards": lambda row: count(row.boards),
            "Solved": lambda row: share(row.solved),
            "Cell accuracy": lambda row: number(row.cell_accuracy, ".2%"),
            "Clues kept": lambda row: number(row.clue_retention, ".2%"),
            "Codes as cached": lambda row: _compared(row, row.same_codes),
            "Tokens as cached": lambda row: _compared(row, row.same_tokens),
        },
    )
    if model.size == 4:
        yield Paragraph(
            f"4{TIMES}4 Sudoku has only 288 solutions, and training sees them all. A high solve "
            "rate shows that the paths are compared on a model that works. It does not show "
            "reasoning.",
            "warning",
        )
    held_out = (
        "No test puzzle was trained on, though its relabellings and permutations may have been."
        if Trained.JOB in sources.jobs
        else "The checkpoint is yours: whether it was trained on these puzzles is not known, and "
        "a repeat of this run needs that file."
    )
    yield Paragraph(
        "The boards are our own, from draftgate's seeded generator, so these rates cannot be "
        f"compared with published ones. Cell accuracy counts the given cells too. {held_out}",
        "note",
    )


def _compared(row: QualityRow, same: int) -> Number:
    return count(None if row.path == "cached" else same)


def _set_up(sources: Sources, bench: Bench, timed: Manifest) -> Iterator[Block]:
    model, costs = timed.summary_as(Timing), list(bench.costs.values())
    quality = sources.jobs[Quality.JOB].manifest.summary_as(Quality)
    trained = sources.summary_of(Trained)
    facts = {
        "Generator": f"{model.generator_parameters:,} parameters",
        "Weights": number(costs[0].weight_bytes / 1e6, unit=" MB") if costs else None,
        "Training": _training(trained) if trained else None,
        "Backend": "{dtype} on {device}".format(**timed.engine or {})
        + f", torch {timed.ingredients.libraries['torch']}, {several(timed.threads, 'thread')}",
        "Machine": timed.machine["label"],
        "Other cores busy while timing": number(bench.other_cores),
        "GPU load before": ", ".join(map(share, timed.contention["gpu_load_before"])),
        "Data rights": timed.data_rights,
        "Checkpoint (SHA-256)": model.checkpoint_sha256,
        "Ordered test boards (SHA-256)": quality.ordered_boards_sha256,
    }
    yield Table.facts(facts, "The model and the set-up")
    if curve := [row for row in sources.rows(Trained.JOB, "curve") if row.part == "generator"]:
        drawn = plots.svg(2.8, lambda figure: _draw(figure, curve))
        caption = "The generator at each evaluation, on validation boards."
        yield Plot(Trained.JOB, "curve", drawn, caption, "The training curve")


def _training(trained: Trained) -> str:
    return (
        f"{trained.codec_steps:,} codec and {trained.generator_steps:,} generator steps in "
        f"{measured(trained.training_s, ' s')}; kept step {trained.kept_step:,}"
    )


def _draw(figure: Any, curve: list[Any]) -> None:
    loss, quality = plots.panels(figure, 2)
    for metric in dict.fromkeys(row.metric for row in curve):
        points = [(row.step, row.value) for row in curve if row.metric == metric]
        if metric == "train_loss":
            loss.plot(*zip(*points, strict=True), "o-", color=plots.INK)
        elif metric not in ("batch_loss", "learning_rate"):
            quality.plot(*zip(*points, strict=True), "o-", label=metric.replace("_", " "))
    loss.set_title("Training loss")
    quality.set_title("Validation")
    quality.set_ylim(0, 1.03)
    quality.yaxis.set_major_formatter(lambda value, _: f"{value:.0%}")
    for axes in (loss, quality):
        axes.set_xlabel("step")
        axes.grid(axis="y")
    plots.legend(figure)


def _gate(sources: Sources) -> Iterator[Block]:
    if not (manifest := sources.manifest(Gate.JOB)):
        return
    checks = sources.rows(Gate.JOB, "checks")
    columns = {
        "Check": lambda row: row.check,
        "Case": lambda row: row.case,
        "Detail": lambda row: row.detail,
    }
    yield Heading("Gate", level=3)
    yield Paragraph(f"{manifest.reason}.", verdict=manifest.verdict)
    yield Paragraph("The gate runs small seeded models on the CPU.", "note")
    yield Table.of([row for row in checks if not row.passed], columns)
    yield Table.of([row for row in checks if row.passed], columns, "The checks that pass")
