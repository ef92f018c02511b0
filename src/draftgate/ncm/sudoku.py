"""Seeded Sudoku boards with one solution each. A grid is its cells row by row; 0 is a blank."""

import hashlib
import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Literal

import numpy as np

from draftgate.errors import ConfigError

Split = Literal["train", "validation", "test"]

DIFFICULTIES = ("easy", "medium", "hard")
GIVENS = {4: (8, 6, 5), 6: (20, 16, 13), 9: (40, 35, 30)}
_BOX = {4: (2, 2), 6: (2, 3), 9: (3, 3)}  # Rows and columns.
_SPLITS: tuple[Split, ...] = ("test", "validation", *("train",) * 8)
_MOST_REPEATS = 200  # So many known puzzles in a row mean that a split is used up.


@dataclass(frozen=True, slots=True)
class Boards:
    puzzles: np.ndarray  # [count, cells], int64
    solutions: np.ndarray

    def __len__(self) -> int:
        return len(self.puzzles)


def board_id(puzzle: np.ndarray) -> str:
    return hashlib.sha256(puzzle.astype(np.uint8).tobytes()).hexdigest()[:16]


def split_of(puzzle: np.ndarray) -> Split:
    """A puzzle's hash fixes its split, so no seed or count can put a test puzzle in training."""
    return _SPLITS[int(board_id(puzzle), 16) % len(_SPLITS)]


def make_boards(size: int, difficulty: str, split: Split, count: int, seed: int) -> Boards:
    """`count` different puzzles of `split`. A smaller count gives the start of a larger one."""
    if size not in GIVENS or difficulty not in DIFFICULTIES or split not in _SPLITS or count < 1:
        raise ConfigError(
            f"Cannot make {count} {difficulty} {split} boards of size {size}: sizes are "
            f"{list(GIVENS)}, difficulties {DIFFICULTIES}, and splits train, validation and test."
        )
    rng = random.Random(f"{size} {difficulty} {split} {seed}")
    shuffler = np.random.default_rng(rng.getrandbits(64))
    givens = GIVENS[size][DIFFICULTIES.index(difficulty)]
    found: dict[str, np.ndarray] = {}
    repeats = 0
    while len(found) < count:
        grids = np.array([_dig(size, givens, rng)] * 16)
        for pair in _shuffle(grids, size, shuffler):
            if split_of(pair[0]) == split:
                repeats = repeats + 1 if board_id(pair[0]) in found else 0
                found[board_id(pair[0])] = pair
                break
        if repeats > _MOST_REPEATS:
            raise ConfigError(
                f"Found only {len(found)} {difficulty} {split} boards; ask for fewer."
            )
    pairs = np.stack(list(found.values()))
    return Boards(pairs[:, 0], pairs[:, 1])


def draw_training_boards(pool: Boards, count: int, rng: np.random.Generator) -> Boards:
    """Boards of `pool` under random symmetries, without any that land in a held-out split."""
    size = int(pool.solutions[0].max())
    kept: list[np.ndarray] = []
    while len(kept) < count:
        chosen = rng.integers(len(pool), size=count)
        grids = np.stack([pool.puzzles[chosen], pool.solutions[chosen]], 1)
        kept += [pair for pair in _shuffle(grids, size, rng) if split_of(pair[0]) == "train"]
    pairs = np.stack(kept[:count])
    return Boards(pairs[:, 0], pairs[:, 1])


def _shuffle(pairs: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Permute digits, bands, stacks and their lines in `pairs` [count, 2, cells]."""
    count = len(pairs)

    def lines(group: int) -> np.ndarray:
        groups = rng.random((count, size // group, 1)).argsort(1)
        return (group * groups + rng.random((count, size // group, group)).argsort(2)).reshape(
            count, size
        )

    rows, columns = map(lines, _BOX[size])
    cells = (size * rows[:, :, None] + columns[:, None, :]).reshape(count, 1, -1)
    digits = np.pad(1 + rng.random((count, size)).argsort(1), ((0, 0), (1, 0)))
    return np.take_along_axis(digits[:, None], np.take_along_axis(pairs, cells, 2), 2)


def _dig(size: int, givens: int, rng: random.Random) -> tuple[list[int], list[int]]:
    """Blank a random solution's cells in random order, wherever it stays the only solution."""
    cells = size * size
    while True:
        solution = next(_solutions([0] * cells, size, rng))
        puzzle, left = solution.copy(), cells
        for cell in rng.sample(range(cells), cells):
            puzzle[cell] = 0
            if len(list(islice(_solutions(puzzle, size), 2))) > 1:
                puzzle[cell] = solution[cell]
            elif (left := left - 1) == givens:
                return puzzle, solution


def _solutions(
    puzzle: list[int], size: int, rng: random.Random | None = None
) -> Iterator[list[int]]:
    """Backtrack from the blank with the fewest candidates. Sets of digits are bit masks."""
    grid, units, used = puzzle.copy(), _units(size), [0] * (3 * size)
    every_digit = (1 << size + 1) - 2
    for cell, digit in enumerate(grid):
        for unit in units[cell]:
            used[unit] |= 1 << digit

    def fill(blanks: list[int]) -> Iterator[list[int]]:
        if not blanks:
            yield grid.copy()
            return
        best, candidates, fewest = 0, 0, size + 1
        for cell in blanks:
            row, column, box = units[cell]
            free = every_digit & ~(used[row] | used[column] | used[box])
            if free.bit_count() < fewest:
                best, candidates, fewest = cell, free, free.bit_count()
                if fewest <= 1:
                    break
        digits = [digit for digit in range(1, size + 1) if candidates >> digit & 1]
        if rng is not None:
            rng.shuffle(digits)
        rest = [cell for cell in blanks if cell != best]
        for digit in digits:
            grid[best] = digit
            for unit in units[best]:
                used[unit] ^= 1 << digit
            yield from fill(rest)
            for unit in units[best]:
                used[unit] ^= 1 << digit

    return fill([cell for cell, digit in enumerate(grid) if not digit])


@cache
def _units(size: int) -> list[tuple[int, int, int]]:
    """For each cell, the indices of its row, column and box among all 3 * size units."""
    height, width = _BOX[size]
    return [
        (row, size + column, 2 * size + row // height * height + column // width)
        for row in range(size)
        for column in range(size)
    ]
