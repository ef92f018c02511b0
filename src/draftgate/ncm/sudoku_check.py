"""Judge a grid by the rules alone. Shares no code with the board generator, on purpose."""

import math

import numpy as np


def is_valid(grids: np.ndarray) -> np.ndarray:
    """[count, cells] -> [count]: every row, column and box holds each digit once."""
    size = math.isqrt(grids.shape[1])
    height = math.isqrt(size)
    width = size // height
    rows = grids.reshape(-1, size, size)
    boxes = grids.reshape(-1, width, height, height, width).swapaxes(2, 3).reshape(rows.shape)
    units = np.concatenate([rows, rows.swapaxes(1, 2), boxes], 1)
    return (np.sort(units) == np.arange(1, size + 1)).all((1, 2))


def clues_kept(puzzles: np.ndarray, grids: np.ndarray) -> np.ndarray:
    """[count]: how many of each puzzle's givens the grid repeats."""
    return ((puzzles != 0) & (grids == puzzles)).sum(1)


def is_solved(puzzles: np.ndarray, grids: np.ndarray) -> np.ndarray:
    return is_valid(grids) & (clues_kept(puzzles, grids) == (puzzles != 0).sum(1))
