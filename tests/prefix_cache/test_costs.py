from collections import Counter
from dataclasses import replace

import pytest
import torch

from draftgate.errors import InputError
from draftgate.ncm import paired
from draftgate.ncm.cache import PATHS, NoCache
from draftgate.ncm.config import CodecConfig, GeneratorConfig
from draftgate.ncm.layers import KeysValues
from draftgate.ncm.memory import peak_bytes
from draftgate.ncm.model import NextConceptModel
from draftgate.ncm.paired import board_size, evaluate_paired
from draftgate.ncm.sudoku import make_boards
from draftgate.prefix_cache.costs import measure_costs

CODEC = CodecConfig(5, (1, 4, 16), 8, 8, 2, 0, 0)
GENERATOR = GeneratorConfig(16, 5, width=8, heads=2, layers=2)
MODEL = NextConceptModel(CODEC, GENERATOR)
BOARDS = make_boards(4, "easy", "test", 7, seed=0)


@pytest.fixture(scope="module")
def costs():
    return measure_costs(MODEL, BOARDS.puzzles, (10**6, 1, 9), 2, 6, memory_limit_bytes=10**8)


def test_every_path_has_a_first_call_warmups_and_each_turn_equally_often(costs):
    phases = Counter(row.phase for row in costs.timings if (row.batch, row.path) == (9, "cached"))
    assert phases == {"first_call": 1, "warmup": 2, "measured": 6}
    turns = Counter((r.batch, r.path, r.position) for r in costs.timings if r.phase == "measured")
    assert list(turns.values()) == [2] * 18


def test_a_batch_that_would_not_fit_is_skipped_with_the_reason(costs):
    (skipped,) = costs.skipped
    assert skipped.batch == 10**6
    assert "the limit is 100,000,000" in skipped.reason
    assert {row.batch for row in costs.timings + costs.memory} == {1, 9}


def test_the_payload_is_keys_and_values_for_every_layer(costs):
    rows = {row.path: row for row in costs.memory if row.batch == 9}
    assert rows["cached"].payload_bytes == 2 * 2 * 9 * 16 * 8 * 4
    assert rows["cached"].peak_bytes > rows["cached"].payload_bytes
    assert rows["joint"].payload_bytes == rows["split"].payload_bytes == 0


def test_running_out_of_memory_skips_the_batch(monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(NextConceptModel, "generate", exhausted)
    costs = measure_costs(MODEL, BOARDS.puzzles, (1,), 0, 1, 10**8)
    assert not costs.timings
    assert "out of memory" in costs.skipped[0].reason


def test_peak_memory_is_that_of_the_call_alone():
    def hold(*sizes):
        for size in sizes:
            pair = [torch.empty(size, dtype=torch.uint8) for _ in range(2)]
            del pair

    cpu = torch.device("cpu")
    assert peak_bytes(lambda: hold(1000, 500_000, 2000), cpu) == 1_000_000
    assert peak_bytes(lambda: hold(1000), cpu) == 2000


def test_paired_rows_keep_every_board_on_every_path():
    rows = evaluate_paired(MODEL, BOARDS, "easy", batch=4)
    assert Counter(row.path for row in rows) == dict.fromkeys(PATHS, 7)
    assert len({row.board_id for row in rows}) == 7
    assert all(row.same_codes and row.same_tokens and not row.solved for row in rows)
    assert {(len(row.codes), len(row.tokens), row.clues) for row in rows} == {(21, 16, 8)}
    first = rows[0]
    assert first.cells_correct == (BOARDS.solutions[0] == first.tokens).sum()


def test_paired_rows_show_a_path_that_answers_differently(monkeypatch):
    class Wrong(NoCache):
        def read(self, generator, prefix):
            return [KeysValues(k, -50 * v) for k, v in super().read(generator, prefix)]

    monkeypatch.setattr(paired, "PATHS", {**PATHS, "split": Wrong})
    rows = evaluate_paired(MODEL, BOARDS, "easy", batch=4)
    assert {row.path for row in rows if not row.same_codes} == {"split"}
    assert {row.path for row in rows if not row.same_tokens} == {"split"}


def test_a_checkpoint_for_another_task_is_refused():
    assert board_size(MODEL) == 4
    with pytest.raises(InputError, match="no Sudoku checkpoint"):
        board_size(NextConceptModel(CODEC, replace(GENERATOR, prefix_vocab_size=None)))


def test_even_the_smallest_batch_is_skipped_if_its_cache_alone_would_not_fit():
    costs = measure_costs(MODEL, BOARDS.puzzles, (100,), 0, 1, memory_limit_bytes=10**5)
    assert [row.batch for row in costs.skipped] == [100]
    assert not costs.timings
