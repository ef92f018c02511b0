"""PC-2: the time and memory of whole requests, cached and uncached."""

import sys
from dataclasses import asdict, dataclass

from draftgate.evidence.hashing import file_hash
from draftgate.evidence.job import Job
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.host.memory import available_bytes
from draftgate.ncm.paired import board_size
from draftgate.ncm.sudoku import board_id, make_boards
from draftgate.prefix_cache.costs import MemoryRow, TimingRow, measure_costs
from draftgate.prefix_cache.model import checkpoint_path, open_model
from draftgate.prefix_cache.records import SkippedRow, Timing, TimingJob


@dataclass(frozen=True, slots=True)
class ModelRow:
    checkpoint_sha256: str
    size: int
    levels: list[int]
    generator_parameters: int


@dataclass(frozen=True, slots=True)
class InputRow:
    """Repetition r of batch b takes b boards from row r * b on, round and round."""

    board_id: str
    puzzle: list[int]


MODEL = Table("model", ModelRow)
INPUTS = Table("inputs", InputRow)
TIMINGS = Table("timings", TimingRow)
MEMORY = Table("memory", MemoryRow)
SKIPPED = Table("skipped", SkippedRow)
_BOARDS = 100  # A request's work does not depend on what its boards hold.


def measure(job: Job) -> None:
    settings, model = job.settings(TimingJob), open_model(job)
    size, timing = board_size(model), settings.timing
    puzzles = make_boards(size, "easy", "test", _BOARDS, settings.seed).puzzles
    # An accelerator raises when it is full, so it needs no limit.
    on_host = model.device.type == "cpu"
    limit_bytes = int(available_bytes()) // 2 if on_host else sys.maxsize
    # Nothing may generate before this, or the first call would not be cold.
    costs = measure_costs(
        model, puzzles, timing.batches, timing.warmups, timing.repetitions, limit_bytes
    )
    levels = list(model.codec.config.levels)
    parameters = sum(parameter.numel() for parameter in model.generator.parameters())
    job.write(MODEL, [ModelRow(file_hash(checkpoint_path(job)), size, levels, parameters)])
    job.write(INPUTS, [InputRow(board_id(puzzle), puzzle.tolist()) for puzzle in puzzles])
    job.write(TIMINGS, costs.timings)
    job.write(MEMORY, costs.memory)
    job.write(SKIPPED, costs.skipped)


def derive(evidence: Evidence) -> Findings:
    (model,) = evidence.rows("model", ModelRow)
    timings, skipped = evidence.rows("timings", TimingRow), evidence.rows("skipped", SkippedRow)
    prefix_rows, level_rows = model.size**2, sum(model.levels)
    summary = Timing(
        **asdict(model),
        cached_positions=prefix_rows + level_rows,
        uncached_positions=len(model.levels) * prefix_rows + level_rows,
        requests=len(timings),
        skipped=skipped,
    )
    reason = f"requests timed: {len(timings)}; batch sizes skipped: {len(skipped)}"
    return Findings("passed", reason, summary)
