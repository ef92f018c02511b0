import pytest
import torch
from safetensors.torch import save_file

from draftgate.errors import InputError
from draftgate.ncm.checkpoint import load_model, save_model
from draftgate.ncm.gate import gate_models
from draftgate.ncm.generator import Prefix
from draftgate.ncm.tensor_file import read_tensors, write_tensors

MODEL = gate_models(seed=3)["board prefix, learned resampling"]


@pytest.fixture
def path(tmp_path):
    save_model(MODEL, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_a_loaded_model_generates_the_same_bits_and_saves_the_same_bytes(path):
    loaded, prefix = load_model(path), Prefix.of(torch.arange(32).reshape(2, 16) % 5)
    assert torch.equal(loaded.generate(prefix).token_logits, MODEL.generate(prefix).token_logits)
    save_model(loaded, path.with_name("again"))
    assert path.with_name("again").read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda header: header.update(version=2), "version 2"),
        (lambda header: header["codec"].update(depth=1), "bad model config"),
        (lambda header: header["generator"].update(layers=3), "does not match its own config"),
    ],
)
def test_a_header_that_does_not_fit_is_refused(path, edit, message):
    header, tensors = read_tensors(path, "draftgate-ncm", 1)
    edit(header)
    write_tensors(path, "draftgate-ncm", 1, header, tensors)
    with pytest.raises(InputError, match=message):
        load_model(path)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: save_file({"weight": torch.zeros(1)}, path),
    ],
)
def test_missing_cut_and_foreign_files_are_refused_by_name(path, spoil):
    spoil(path)
    with pytest.raises(InputError, match=path.name):
        load_model(path)


def test_a_tensor_file_is_as_readable_as_the_files_beside_it(tmp_path):
    write_tensors(tmp_path / "weights", "kind", 1, {}, {"a": torch.zeros(1)})
    (tmp_path / "table").touch()
    assert (tmp_path / "weights").stat().st_mode == (tmp_path / "table").stat().st_mode
