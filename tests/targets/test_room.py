import pytest
from support.families import tiny

import draftgate
from draftgate.targets import room


def test_a_model_that_cannot_fit_is_refused_in_one_line(tmp_path, monkeypatch):
    model = tiny("llama")
    model.save_pretrained(tmp_path)
    monkeypatch.setattr(room, "available_bytes", lambda: 3 * model.num_parameters())
    with pytest.raises(draftgate.DraftgateError, match=r"needs .* GB of memory"):
        draftgate.load_target(tmp_path)
    assert draftgate.load_target(tmp_path, dtype="bfloat16").info.dtype == "bfloat16"
