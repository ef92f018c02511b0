from functools import partial
from types import SimpleNamespace

import pytest
import torch

from draftgate.targets.checkpoint import load_model
from draftgate.targets.load import load_target
from draftgate.training.drafting.assistant import AssistantRecipe, train_assistant
from draftgate.training.drafting.codec import NcmRecipe, train_codec
from draftgate.training.drafting.eagle import EagleRecipe, train_eagle
from draftgate.training.drafting.fit import TrainingInputs
from draftgate.training.drafting.frozen import FrozenParts
from draftgate.training.drafting.head import HeadRecipe, train_head
from draftgate.training.drafting.ncm import train_ncm
from draftgate.training.drafting.teacher import record, teach_shard

BUDGET = {"steps": 40, "streams": 4, "positions": 16, "learning_rate": 1e-2, "time_limit_s": 120}
BUDGET |= {"evaluations": 2, "tune_positions": 40, "precision": "float32"}
LAYERS = (0, 1, 2)
CODEC = {"codec_steps": 30, "codec_streams": 4, "codec_time_limit_s": 120, "codebook_size": 64}


@pytest.fixture(scope="session")
def pilot(tmp_path_factory):
    """The four drafters, trained on the tiny target."""
    folder, target = tmp_path_factory.mktemp("pilot"), load_target("builtin:tiny")
    prompts = torch.randint(2, 40, (52, 6), generator=torch.Generator().manual_seed(0)).tolist()
    shards = [folder / f"{index}.safetensors" for index in range(6)]
    for index, path in enumerate(shards):
        teach_shard(
            target, prompts[8 * index : 8 * index + 8], path, max_new_tokens=24, layers=LAYERS
        )
    parts = FrozenParts.of(load_model("builtin:tiny"))
    tune = record(target, prompts[48:], max_new_tokens=24, layers=LAYERS)
    recipes = {
        "eagle": EagleRecipe(**BUDGET | {"learning_rate": 3e-3}, vocab_size=200),
        "head": HeadRecipe(**BUDGET, vocab_size=200, heads=2, head_size=8, hidden=64),
        "assistant": AssistantRecipe(**BUDGET, vocab_size=200, width=32, layers=1),
        "ncm": NcmRecipe(**BUDGET, **CODEC, vocab_size=200, history=4, width=32, layers=1),
    }
    inputs = partial(TrainingInputs, shards, tune, parts, seed=0)
    codec = train_codec(recipes["ncm"], inputs(folder / "ncm"))
    trained = {
        "eagle": train_eagle(recipes["eagle"], inputs(folder / "eagle")),
        "head": train_head(recipes["head"], inputs(folder / "head")),
        "assistant": train_assistant(recipes["assistant"], inputs(folder / "assistant")),
        "ncm": train_ncm(recipes["ncm"], inputs(folder / "ncm"), codec.path),
    }
    return SimpleNamespace(**locals())
