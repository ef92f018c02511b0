import json

import pytest

from draftgate.pipeline.plan import Plan
from draftgate.pipeline.resources import request_of

LLAMA_8B = {
    "hidden_size": 4096,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "intermediate_size": 14336,
    "vocab_size": 128256,
    "tie_word_embeddings": False,
}
MIXTRAL = LLAMA_8B | {"num_local_experts": 8, "vocab_size": 32000}


@pytest.mark.parametrize(
    ("config", "dtype", "device", "mem_mb", "gpus"),
    [
        (LLAMA_8B, "float32", "cpu", 4000 + 2.25 * 4 * 8030, 0),
        (LLAMA_8B, "bfloat16", "cuda", 4000 + 1.25 * 2 * 8030, 1),
        (MIXTRAL, "bfloat16", "cuda:1", 4000 + 1.25 * 2 * 46700, 2),
        ({}, "float32", "cpu", 8000, 0),
    ],
)
def test_a_job_asks_for_what_its_model_needs(tmp_path, config, dtype, device, mem_mb, gpus):
    (folder := tmp_path / "model").mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    target = [f"target.model={folder}", f"target.dtype={dtype}", f"target.device={device}"]
    plan = Plan(["experiment=tiny", *target])
    gate = request_of(plan, "verifier_gate")
    assert (gate.mem_mb, gate.gpus) == (pytest.approx(mem_mb, rel=0.01), gpus)
    assert [request_of(plan, rule).gpus for rule in ("workload", "prefix_cache_timing")] == [0, 0]
