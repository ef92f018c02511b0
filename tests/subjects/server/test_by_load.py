"""The best setting may change with load, and a method may change more than it says."""

import json
import shlex

import pytest

from draftgate.backends.servers.llama_cpp import LlamaCpp
from draftgate.backends.servers.sglang import Sglang
from draftgate.backends.servers.vllm import Vllm
from draftgate.subjects.server.search.finalists import best_loaded, by_batch_size
from draftgate.subjects.server.search.records import Standing


def table(dialect, loaded):
    """The first was raced."""
    flags = {one.name: one for one in dialect.lookups()}
    return [
        Standing(
            name,
            (one := flags[name]).method,
            [],
            one.flags,
            one.length,
            1.3,
            1.3,
            0.01,
            gain,
            0.5,
            int(not at),
            None,
            None,
            True,
        )
        for at, (name, gain) in enumerate(loaded.items())
    ]


@pytest.mark.parametrize(("shorter", "length"), [(1.1, 2), (0.9, 0)])
def test_vllm_gets_a_table_that_shortens_or_stops_the_draft_under_load(shorter, length):
    rows = table(Vllm, {"ngram_2_4_8": 0.8, "ngram_2_4_2": shorter, "ngram_3_4_1": 1.5})
    varied = by_batch_size(rows, rows[0], Vllm, clients=16)
    config = json.loads(shlex.split(varied.flags)[1])
    assert config.pop("num_speculative_tokens_per_batch_size") == [[1, 8, 8], [9, 65536, length]]
    assert config == json.loads(shlex.split(rows[0].flags)[1])


def test_no_table_where_one_length_serves_or_the_server_has_none():
    rows = table(Vllm, {"ngram_2_4_8": 1.2, "ngram_2_4_2": 1.21})
    assert (by_batch_size(rows, rows[0], Vllm, 16), best_loaded(rows, rows[0])) == (None, rows[0])
    rows = table(LlamaCpp, {"ngram_mod_4_16": 0.8, "ngram_mod_4_2": 1.1})
    assert (by_batch_size(rows, rows[0], LlamaCpp, 16), best_loaded(rows, rows[0])) == (
        None,
        rows[1],
    )


@pytest.mark.parametrize(
    ("flags", "count"),
    [
        ("", 0),
        (Sglang.PRESETS["ngram"], 1),
        (f"{Sglang.PRESETS['ngram']} --enable-mixed-chunk", 2),
        (f"{Sglang.PRESETS['ngram']} --max-running-requests 99", 0),
    ],
)
def test_sglangs_side_effects_are_named_where_they_apply(flags, count):
    assert len([*Sglang.side_effects(f"sglang serve {flags}")]) == count
