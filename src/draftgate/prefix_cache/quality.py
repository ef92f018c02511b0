"""PC-2: every path's greedy answer to the same test boards."""

from draftgate.evidence.hashing import digest
from draftgate.evidence.job import Job, Rows
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.ncm.paired import BoardRow, board_size, evaluate_paired
from draftgate.ncm.sudoku import DIFFICULTIES, Boards, make_boards
from draftgate.prefix_cache.model import open_model
from draftgate.prefix_cache.records import Quality, QualityJob

BOARDS = Table("boards", BoardRow)
_BATCH, _SHARD_BOARDS = 64, 512


def measure(job: Job) -> None:
    settings, model = job.settings(QualityJob), open_model(job)
    count, seed = settings.test_boards, settings.seed
    test = {
        name: make_boards(board_size(model), name, "test", count, seed) for name in DIFFICULTIES
    }

    def answer(shard: tuple[str, int]) -> Rows:
        difficulty, start = shard
        whole, part = test[difficulty], slice(start, start + _SHARD_BOARDS)
        boards = Boards(whole.puzzles[part], whole.solutions[part])
        return {BOARDS: evaluate_paired(model, boards, difficulty, _BATCH)}

    starts = range(0, count, _SHARD_BOARDS)
    job.in_shards([BOARDS], [(name, start) for name in test for start in starts], answer)


def derive(evidence: Evidence) -> Findings:
    answers = evidence.frame("boards")
    ids = answers.board_id[answers.path == "cached"].tolist()
    summary = Quality(boards=len(ids), batch=_BATCH, ordered_boards_sha256=digest(ids))
    reason = f"{len(ids):,} test boards, each answered on {answers.path.nunique()} paths"
    return Findings("passed", reason, summary)
