import pytest
from support.workflow import fresh  # noqa: F401


def test_the_whole_protocol_runs_on_cuda(device, fresh):
    if device != "cuda":
        pytest.skip("a study takes only real devices")
    fresh.draftgate("run", "protocol", "target.device=cuda")
    trained = [f"train_drafter.{kind}" for kind in ("head", "assistant", "ncm")]
    gates = ["verifier_gate", "stochastic_gate"]
    for job in (*gates, "teacher_shard.0", "train_codec.ncm", *trained, "pilot_timing"):
        evidence = fresh.evidence(job)
        assert (evidence["verdict"], evidence["engine"]["device"]) == ("passed", "cuda:0"), job
        assert evidence["peak_gpu_bytes"] > 0, job
        assert len(evidence["machine"]["gpus"]) == 1, job
