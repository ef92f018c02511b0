"""A setting's estimate, from its prediction and its race."""

from dataclasses import fields

import numpy as np
import pytest

from draftgate.backends.servers.llama_cpp import LlamaCpp
from draftgate.backends.servers.settings import Setting
from draftgate.subjects.server.search.records import Lap
from draftgate.subjects.server.search.standings import Recording, Standings


def lap(arm, at, decode_ms):
    known = {"arm": arm, "prompt_id": str(at), "clients": 1, "context": 130, "tokens": 24}
    known |= {"fresh_tokens": 99, "prefill_ms": 5.0, "decode_ms": decode_ms, "step_ms": 4.0}
    return Lap(**dict.fromkeys(field.name for field in fields(Lap)) | known)


def test_a_setting_with_no_prediction_is_not_pulled_towards_no_gain():
    standings = Standings([Recording(None, lap("ordinary", at, 92.0), []) for at in range(3)], 1)
    standings.add(Setting("yours", "your command", ""))
    standings.laps += [lap("yours", at, ms) for at, ms in enumerate((30.0, 45.0, 40.0))]
    (row,) = standings.table()
    assert row.measured > 2
    assert row.estimate == pytest.approx(row.measured, rel=0.01)


def test_a_drafter_that_loses_leaves_hope_for_its_variant_that_drafts_only_when_sure():
    standings = Standings([Recording(None, lap("ordinary", at, 92.0), []) for at in range(3)], 1)
    drafting = Setting("small_8", "draft", "", 8, None, "small")
    standings.add_length(drafting, {"0": np.array([9.0, *[0.0] * 8])})
    for variant in LlamaCpp.variants(drafting, None):
        standings.add(variant)
    *sure, plain = standings.table()
    assert (plain.arm, plain.estimate < 0.9) == ("small_8", True)
    assert [row.estimate for row in sure] == pytest.approx([1.0] * len(sure))
    assert {row.predicted for row in sure} == {None}
