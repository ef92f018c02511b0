"""Train a Sudoku checkpoint from a recipe: the codec, then the generator."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from draftgate.ncm.checkpoint import save_model
from draftgate.ncm.config import CodecConfig, GeneratorConfig
from draftgate.ncm.generator import Prefix
from draftgate.ncm.model import NextConceptModel
from draftgate.ncm.sudoku import (
    DIFFICULTIES,
    Boards,
    Split,
    draw_training_boards,
    make_boards,
)
from draftgate.ncm.sudoku_check import clues_kept, is_solved
from draftgate.training.ncm import codec_loss, codec_rate_scales, generator_loss
from draftgate.training.schedule import Schedule
from draftgate.training.trainer import TrainingRun, train

_EVALUATION_BATCH = 128


@dataclass(frozen=True, slots=True)
class Part:
    """The size and training of the codec or the generator."""

    width: int
    heads: int
    layers: int  # The codec's are its decoder's: a Sudoku encoder needs no blocks.
    batch: int
    schedule: Schedule


@dataclass(frozen=True, slots=True)
class SudokuRecipe:
    size: int
    levels: tuple[int, ...]
    codebook_size: int
    pool_boards: int  # For each difficulty. Batches are random symmetries of these.
    validation_boards: int  # For each difficulty.
    codec: Part
    generator: Part

    def configs(self) -> tuple[CodecConfig, GeneratorConfig]:
        codec, generator, symbols = self.codec, self.generator, self.size + 1
        return (
            CodecConfig(
                symbols, self.levels, self.codebook_size, codec.width, codec.heads, 0, codec.layers
            ),
            GeneratorConfig(
                self.size**2,
                symbols,
                generator.width,
                generator.heads,
                generator.layers,
                shared_positions=True,
            ),
        )


@dataclass(frozen=True, slots=True)
class SudokuTraining:
    checkpoint: Path
    codec: TrainingRun
    generator: TrainingRun


def train_sudoku(
    recipe: SudokuRecipe, folder: Path, seed: int, device: torch.device | str = "cpu"
) -> SudokuTraining:
    """Write `folder`/model.safetensors. Called again, it goes on from the states saved there."""
    model = NextConceptModel(*recipe.configs(), seed).to(device)
    pool = _all_difficulties(recipe.size, "train", recipe.pool_boards, seed)
    validation = _all_difficulties(recipe.size, "validation", recipe.validation_boards, seed)
    identity = repr(
        replace(recipe, codec=_untimed(recipe.codec), generator=_untimed(recipe.generator))
    )
    codec_run = train(
        _CodecTask(model, pool, validation, recipe.codec.batch),
        recipe.codec.schedule,
        folder / "codec.state.safetensors",
        seed=seed,
        identity=identity,
        rate_scales=codec_rate_scales(model.codec, recipe.codec.schedule),
    )
    generator_run = train(
        _GeneratorTask(model, pool, validation, recipe.generator.batch),
        recipe.generator.schedule,
        folder / "generator.state.safetensors",
        seed=seed + 1,
        identity=identity,
        keep_best="cell_accuracy",
    )
    save_model(model, folder / "model.safetensors")
    return SudokuTraining(folder / "model.safetensors", codec_run, generator_run)


@dataclass(frozen=True, slots=True)
class _SudokuTask:
    ncm: NextConceptModel
    pool: Boards
    validation: Boards
    batch: int

    def draw(self) -> tuple[Tensor, Tensor]:
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        boards = draw_training_boards(self.pool, self.batch, rng)
        return self.on_device(boards.puzzles), self.on_device(boards.solutions)

    def on_device(self, grids: np.ndarray) -> Tensor:
        return torch.tensor(grids, device=self.ncm.device)


class _CodecTask(_SudokuTask):
    @property
    def model(self) -> torch.nn.Module:
        return self.ncm.codec

    def loss(self, step: int) -> Tensor:
        return codec_loss(self.ncm.codec, self.draw()[1])

    def evaluate(self) -> dict[str, float]:
        codec, solutions = self.ncm.codec, self.on_device(self.validation.solutions)
        chunks = solutions.split(_EVALUATION_BATCH)
        right = torch.cat([codec(chunk)[0].argmax(-1) for chunk in chunks]) == solutions
        first_codes = torch.cat([codec.encode(chunk)[0] for chunk in chunks])
        return {
            "cell_accuracy": right.float().mean().item(),
            "board_accuracy": right.all(1).float().mean().item(),
            "level_zero_codes": len(first_codes.unique()),
        }


class _GeneratorTask(_SudokuTask):
    @property
    def model(self) -> torch.nn.Module:
        return self.ncm.generator

    def loss(self, step: int) -> Tensor:
        puzzles, solutions = self.draw()
        return generator_loss(self.ncm, Prefix.of(puzzles), solutions)

    def evaluate(self) -> dict[str, float]:
        puzzles = self.validation.puzzles
        chunks = self.on_device(puzzles).split(_EVALUATION_BATCH)
        grids = torch.cat([self.ncm.generate(Prefix.of(c)).tokens for c in chunks]).cpu().numpy()
        solved = is_solved(puzzles, grids).reshape(len(DIFFICULTIES), -1).mean(1)
        return {
            "cell_accuracy": (grids == self.validation.solutions).mean(),
            "clue_retention": clues_kept(puzzles, grids).sum() / np.count_nonzero(puzzles),
            **{f"solved_{name}": rate for name, rate in zip(DIFFICULTIES, solved, strict=True)},
        }


def _all_difficulties(size: int, split: Split, count: int, seed: int) -> Boards:
    sets = [make_boards(size, difficulty, split, count, seed) for difficulty in DIFFICULTIES]
    return Boards(
        np.concatenate([boards.puzzles for boards in sets]),
        np.concatenate([boards.solutions for boards in sets]),
    )


def _untimed(part: Part) -> Part:
    return replace(part, schedule=replace(part.schedule, time_limit_s=float("inf")))
