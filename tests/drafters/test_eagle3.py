import dataclasses
import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.heads import publish, random_head

import draftgate
from draftgate.drafters.learned.base import Calibration
from draftgate.drafters.learned.eagle import EagleDrafter
from draftgate.drafters.learned.eagle_folder import write_head
from draftgate.errors import InputError, UnsupportedError
from draftgate.targets.folder import checkpoint_files

IDS = "eagle_aux_hidden_state_layer_ids"


@pytest.fixture
def target():
    return draftgate.load_target("builtin:tiny")


def same_weights(drafter, model):
    own = drafter.model.state_dict()
    return all(torch.equal(own[name], one) for name, one in model.state_dict().items())


@pytest.mark.parametrize(
    ("layout", "config", "layers"),
    [
        ("flat", {}, (0, 1, 2)),
        ("flat", {"eagle_config": {IDS: [0, 0, 1]}}, (1, 1, 2)),  # SpecForge counts outputs.
        ("flat", {IDS: [0, 0, 1]}, (0, 0, 1)),
        ("flat", {IDS: [0, 0, 1], "eagle_config": {IDS: [0, 0, 1]}}, (0, 0, 1)),  # As vLLM does.
        ("speculators", {IDS: [0, 0, 1]}, (0, 0, 1)),
    ],
)
def test_a_head_loads_from_its_folder_and_reads_the_right_layers(
    tmp_path, target, layout, config, layers
):
    drafter = draftgate.load_drafter(publish(tmp_path, random_head(), layout, **config), target)
    assert drafter.features == layers
    assert same_weights(drafter, random_head())
    result = draftgate.generate(target, [0, 70, 80], 12, drafter=drafter)
    assert result.tokens == draftgate.generate(target, [0, 70, 80], 12).tokens
    assert result.rounds[0].origin == "eagle3/tree"


@pytest.mark.parametrize("weights", ["model.safetensors", "pytorch_model.bin"])
def test_a_hub_head_is_fetched_with_the_one_file_of_weights_that_it_has(
    tmp_path, target, monkeypatch, weights
):
    remote, cache = publish(tmp_path / "remote", random_head()), tmp_path / "commit"
    torch.save(load_file(remote / "model.safetensors"), remote / "pytorch_model.bin")
    if weights != "model.safetensors":
        (remote / "model.safetensors").unlink()
    cache.mkdir()

    def download(name, allow_patterns, **_):
        assert name == "someone/tiny-eagle3"
        for file in (file for pattern in allow_patterns for file in remote.glob(pattern)):
            (cache / file.name).write_bytes(file.read_bytes())
        return cache

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert same_weights(draftgate.load_drafter("someone/tiny-eagle3", target), random_head())
    assert {file.name for file in cache.iterdir()} == {"config.json", weights}
    assert checkpoint_files(cache) == sorted(cache.iterdir())


def test_a_head_that_names_another_target_is_refused_by_name(tmp_path, target):
    def load(made_for, **options):
        verifier = {"verifier": {"name_or_path": made_for}}
        folder = publish(tmp_path, random_head(), "speculators", speculators_config=verifier)
        return draftgate.load_drafter(folder, target, **options)

    cached = "/cache/hub/models--maker--Small-1B/snapshots/abc"
    target.anatomy = dataclasses.replace(target.anatomy, source=cached)
    with pytest.raises(UnsupportedError, match="for maker/Large-8B, and the target is maker/Small"):
        load("maker/Large-8B")
    for taken in (load("mirror/small-1b"), load("maker/Large-8B", any_target=True)):
        assert same_weights(taken, random_head())


@pytest.mark.parametrize(
    ("config", "error", "words"),
    [
        ({"vocab_size": 300}, UnsupportedError, "another target, of width 32 with 300 tokens"),
        ({"target_hidden_size": 64}, UnsupportedError, "another target, of width 64"),
        ({IDS: [2, 16, 29]}, UnsupportedError, r"layers \[2, 16, 29\].* 0 to 2"),
        ({"num_hidden_layers": 2}, UnsupportedError, "has 2 layers"),
        ({"speculators_model_type": "dflash"}, UnsupportedError, "the dflash method"),
        ({"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}}, UnsupportedError, "dynamic"),
        ({"intermediate_size": 48}, InputError, r"down_proj.weight should be \[32, 48\]"),
        ({"fc_norm": True}, InputError, "fc_norm.0.weight should be .* and is none"),
        ({"hidden_size": "wide"}, InputError, "describes no head"),
    ],
)
def test_a_head_that_cannot_draft_here_is_refused_with_the_cause(
    tmp_path, target, config, error, words
):
    with pytest.raises(error, match=words):
        draftgate.load_drafter(publish(tmp_path, random_head(), **config), target)


def test_damaged_weights_and_a_language_model_are_named_as_such(tmp_path, target):
    weights = publish(tmp_path, random_head()) / "model.safetensors"
    save_file(load_file(weights) | {"d2t": torch.full((100,), 250)}, weights)
    with pytest.raises(InputError, match="must hold offsets"):
        draftgate.load_drafter(tmp_path, target)
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(InputError, match="cut short"):
        draftgate.load_drafter(tmp_path, target)
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    with pytest.raises(UnsupportedError, match=r"no EAGLE-3 head.*assistant"):
        draftgate.load_drafter(tmp_path, target)


def test_a_written_head_names_its_layers_both_ways_and_loads_as_it_was(tmp_path, target):
    ours = EagleDrafter(random_head(), target.anatomy.embed, "tree", [Calibration(0.5)] * 2)
    write_head(tmp_path, ours)
    config = json.loads((tmp_path / "config.json").read_text())
    assert (config[IDS], config["eagle_config"][IDS]) == ([0, 1, 2], [-1, 0, 1])
    again = draftgate.load_drafter(tmp_path, target)
    assert same_weights(again, ours.model)
    assert (again.features, again.calibrations) == (ours.features, ours.calibrations)
    assert torch.equal(again.embed(range(258)), target.anatomy.embed(range(258)))
