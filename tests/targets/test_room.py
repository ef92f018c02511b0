import pytest
import torch
from support.families import tiny

import draftgate
from draftgate.errors import UnsupportedError
from draftgate.targets import room


def test_a_model_that_cannot_fit_is_refused_in_one_line(tmp_path, monkeypatch):
    model = tiny("llama")
    model.save_pretrained(tmp_path)
    monkeypatch.setattr(room, "available_bytes", lambda: 3 * model.num_parameters())
    with pytest.raises(draftgate.DraftgateError, match=r"needs .* GB of memory"):
        draftgate.load_target(tmp_path)
    assert draftgate.load_target(tmp_path, dtype="bfloat16").info.dtype == "bfloat16"


def test_bfloat16_weights_count_as_stored_only_where_the_kernel_keeps_them(tmp_path, monkeypatch):
    (model := tiny("llama").bfloat16()).save_pretrained(tmp_path)
    monkeypatch.setattr(room, "available_bytes", lambda: 3 * model.num_parameters())
    assert draftgate.load_target(tmp_path).info.kernels.endswith("bfloat16 storage")
    with pytest.raises(UnsupportedError, match="needs"):
        draftgate.load_target(tmp_path, "transformers")
    monkeypatch.setenv("CC", "/nonexistent")
    with pytest.raises(UnsupportedError, match="needs"):
        draftgate.load_target(tmp_path)


@pytest.mark.parametrize("engine", ["fused", "transformers"])
def test_a_gpu_that_is_too_small_is_refused_before_any_weight_moves(tmp_path, monkeypatch, engine):
    """This build of torch may have no CUDA, so a move would fail in other words."""
    (model := tiny("llama")).save_pretrained(tmp_path)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (1000 * device.index, 10**9))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 700)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 200)
    needed = 2 * model.num_parameters() / 1e9
    figures = f"needs {needed:.3g} GB of memory on cuda:1 .* 1.5e-06 GB is available"
    with pytest.raises(UnsupportedError, match=figures):
        draftgate.load_target(tmp_path, engine, "bfloat16", device="cuda:1")
