from itertools import permutations, product

import numpy as np
import pytest

from draftgate.errors import ConfigError
from draftgate.ncm.sudoku import DIFFICULTIES, GIVENS, draw_training_boards, make_boards, split_of
from draftgate.ncm.sudoku_check import clues_kept, is_solved, is_valid


def count_solutions(puzzle, size):
    """A solver of the test's own, on sets."""
    height = 3 if size == 9 else 2
    row, column = np.divmod(np.arange(size * size), size)
    box = row // height * size + column // (size // height)
    peers = (row == row[:, None]) | (column == column[:, None]) | (box == box[:, None])

    def count(grid):
        digits = set(range(1, size + 1))
        free = {
            cell: digits - set(grid[peers[cell]].tolist()) for cell in np.flatnonzero(grid == 0)
        }
        if not free:
            return 1
        cell = min(free, key=lambda cell: len(free[cell]))
        return sum(count(np.where(np.arange(size * size) == cell, d, grid)) for d in free[cell])

    return count(puzzle)


@pytest.mark.parametrize(("size", "difficulty"), list(product(GIVENS, DIFFICULTIES)))
def test_boards_have_their_givens_and_exactly_one_solution(size, difficulty):
    boards = make_boards(size, difficulty, "test", 5, seed=0)
    givens = GIVENS[size][DIFFICULTIES.index(difficulty)]
    assert (np.count_nonzero(boards.puzzles, axis=1) == givens).all()
    assert is_solved(boards.puzzles, boards.solutions).all()
    assert [count_solutions(puzzle, size) for puzzle in boards.puzzles] == [1] * 5


def test_boards_follow_the_seed_whatever_the_count():
    few, many, other = (
        make_boards(4, "easy", "test", *a).puzzles for a in [(5, 0), (9, 0), (5, 1)]
    )
    assert (few == many[:5]).all()
    assert (few != other).any()


def test_training_never_draws_a_held_out_puzzle():
    # The pool is the test set itself, and five givens leave the fewest puzzles to tell apart.
    test, validation = (make_boards(4, "hard", split, 150, 0) for split in ("test", "validation"))
    drawn = draw_training_boards(test, 20_000, np.random.default_rng(0))
    held_out = set(map(bytes, np.concatenate([test.puzzles, validation.puzzles])))
    assert len(held_out) == 300
    assert not held_out & set(map(bytes, drawn.puzzles))
    assert {split_of(puzzle) for puzzle in test.puzzles} == {"test"}
    assert is_solved(drawn.puzzles, drawn.solutions).all()


def test_the_checker_accepts_exactly_288_grids_of_size_4():
    rows = np.array(list(permutations(range(1, 5))), dtype=np.int8)
    grids = rows[np.indices((24,) * 4).reshape(4, -1).T].reshape(-1, 16)
    assert is_valid(grids).sum() == 288


@pytest.mark.parametrize("size", [6, 9])
def test_a_latin_square_with_bad_boxes_is_invalid(size):
    square = 1 + np.add.outer(range(size), range(size)) % size
    assert not is_valid(square.reshape(1, -1))[0]


def test_a_valid_grid_that_drops_a_clue_is_not_solved():
    boards = make_boards(6, "easy", "test", 1, seed=0)
    relabelled = boards.solutions % 6 + 1
    assert is_valid(relabelled)[0]
    assert clues_kept(boards.puzzles, relabelled)[0] == 0
    assert not is_solved(boards.puzzles, relabelled)[0]


@pytest.mark.parametrize(
    "bad", [(5, "easy", "test", 1), (4, "evil", "test", 1), (4, "easy", "", 1)]
)
def test_unknown_boards_are_refused(bad):
    with pytest.raises(ConfigError):
        make_boards(*bad, seed=0)
