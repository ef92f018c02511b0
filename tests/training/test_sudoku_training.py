import signal
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from draftgate.errors import ConfigError
from draftgate.ncm.checkpoint import load_model
from draftgate.ncm.paired import board_size
from draftgate.training.schedule import Schedule
from draftgate.training.sudoku import Part, SudokuRecipe, train_sudoku

SCHEDULE = Schedule(30, learning_rate=1e-2, warmup_steps=2, evaluate_every=10, time_limit_s=600)
PART = Part(width=16, heads=2, layers=1, batch=16, schedule=SCHEDULE)
RECIPE = SudokuRecipe(4, (1, 4, 16), 16, 8, 8, codec=PART, generator=PART)

# Dies by SIGKILL halfway through writing its nth state.
KILLED = """
import os, signal, sys, torch
from pathlib import Path
from draftgate.ncm import tensor_file
from draftgate.training.sudoku import Part, Schedule, SudokuRecipe, train_sudoku

save_file, saves = tensor_file.save_file, iter(range({nth} - 1))
def dying(tensors, path, metadata):
    save_file(tensors, path, metadata)
    if next(saves, None) is None:
        os.truncate(path, path.stat().st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)
tensor_file.save_file = dying
torch.set_num_threads({threads})
train_sudoku({recipe!r}, Path(sys.argv[1]), seed=0)
"""


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return train_sudoku(RECIPE, tmp_path_factory.mktemp("whole"), seed=0)


def values(run, metric):
    return [point.value for point in run.curve if point.metric == metric]


def test_codec_and_generator_learn_and_make_a_sudoku_checkpoint(whole):
    assert values(whole.codec, "cell_accuracy")[-1] > 0.9
    losses = values(whole.generator, "train_loss")
    assert losses[-1] < losses[0]
    assert board_size(load_model(whole.checkpoint)) == 4


@pytest.mark.slow
def test_runs_killed_in_both_phases_resume_to_the_same_bytes_and_curves(whole, tmp_path, capsys):
    for nth in (2, 4):  # After the codec's step 10, and then after the generator's.
        script = KILLED.format(nth=nth, threads=torch.get_num_threads(), recipe=RECIPE)
        child = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True)
        assert child.returncode == -signal.SIGKILL, child.stderr
    assert b"[codec] resuming after step 10" in child.stderr
    assert not (tmp_path / "model.safetensors").exists()

    resumed = train_sudoku(RECIPE, tmp_path, seed=0)
    assert "[generator] resuming after step 10" in capsys.readouterr().err
    assert resumed.checkpoint.read_bytes() == whole.checkpoint.read_bytes()
    assert resumed.codec.curve == whole.codec.curve
    assert resumed.generator.curve == whole.generator.curve


def test_a_folder_of_another_recipe_is_refused_but_a_new_time_limit_is_not(whole):
    folder = whole.checkpoint.parent
    with pytest.raises(ConfigError, match="another model or data"):
        train_sudoku(replace(RECIPE, pool_boards=9), folder, seed=0)
    longer = replace(PART, schedule=replace(SCHEDULE, time_limit_s=900))
    assert train_sudoku(replace(RECIPE, generator=longer), folder, seed=0) == whole
