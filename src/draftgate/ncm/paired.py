"""PC-2, quality: every path's greedy answer to the same boards, failures included."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from draftgate.errors import InputError
from draftgate.ncm.cache import PATHS
from draftgate.ncm.generator import Prefix
from draftgate.ncm.model import NextConceptModel
from draftgate.ncm.sudoku import GIVENS, Boards, board_id
from draftgate.ncm.sudoku_check import clues_kept, is_solved


@dataclass(frozen=True, slots=True)
class BoardRow:
    difficulty: str
    board_id: str
    path: str
    puzzle: tuple[int, ...]
    codes: tuple[int, ...]  # Every level's, coarse to fine.
    tokens: tuple[int, ...]
    clues: int
    clues_kept: int
    cells_correct: int
    solved: bool
    same_codes: bool  # As the cached path's.
    same_tokens: bool


def board_size(model: NextConceptModel) -> int:
    """The side of the boards that `model` reads and writes, if it is a Sudoku model at all."""
    codec, generator = model.codec.config, model.generator.config
    size = math.isqrt(codec.block_length)
    if (
        size not in GIVENS
        or {codec.block_length, generator.prefix_length} != {size**2}
        or {codec.vocab_size, generator.prefix_vocab_size} != {size + 1}
    ):
        raise InputError(
            "This is no Sudoku checkpoint: its prefix and block must both hold the n * n cells of "
            f"a board, as tokens 0 to n, for an n in {list(GIVENS)}."
        )
    return size


def evaluate_paired(
    model: NextConceptModel, boards: Boards, difficulty: str, batch: int
) -> list[BoardRow]:
    """A row for each board on each path."""
    puzzles = boards.puzzles
    answers = {path: _answer(model, puzzles, batch, path) for path in PATHS}
    cached_codes, cached_tokens = answers["cached"]
    rows = []
    for path, (codes, tokens) in answers.items():
        kept, solved = clues_kept(puzzles, tokens), is_solved(puzzles, tokens)
        rows += [
            BoardRow(
                difficulty=difficulty,
                board_id=board_id(puzzle),
                path=path,
                puzzle=tuple(puzzle.tolist()),
                codes=tuple(codes[i].tolist()),
                tokens=tuple(tokens[i].tolist()),
                clues=int(np.count_nonzero(puzzle)),
                clues_kept=int(kept[i]),
                cells_correct=int((tokens[i] == boards.solutions[i]).sum()),
                solved=bool(solved[i]),
                same_codes=np.array_equal(codes[i], cached_codes[i]),
                same_tokens=np.array_equal(tokens[i], cached_tokens[i]),
            )
            for i, puzzle in enumerate(puzzles)
        ]
    return rows


def _answer(
    model: NextConceptModel, puzzles: np.ndarray, batch: int, path: str
) -> tuple[np.ndarray, np.ndarray]:
    codes, tokens = [], []
    for chunk in torch.tensor(puzzles, device=model.device).split(batch):
        generation = model.generate(Prefix.of(chunk), PATHS[path])
        codes.append(torch.cat(generation.codes, 1))
        tokens.append(generation.tokens)
    return torch.cat(codes).cpu().numpy(), torch.cat(tokens).cpu().numpy()
