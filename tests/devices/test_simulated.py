import os
import subprocess
import sys
from pathlib import Path

import pytest

from draftgate.pipeline.plan import Plan


def device_tests(*options, **environment):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *options]
    done = subprocess.run(
        [*command, str(Path(__file__).parent)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return done.returncode, done.stdout


@pytest.mark.slow
def test_the_device_tests_pass_on_a_simulated_device():
    status, output = device_tests("--device=simulated", "-m", "not slow", CUDA_VISIBLE_DEVICES="")
    assert status == 0, output
    assert "skipped" not in output


def test_asking_for_cuda_without_it_fails_and_does_not_skip():
    status, output = device_tests("--device=cuda", CUDA_VISIBLE_DEVICES="")
    assert status == pytest.ExitCode.USAGE_ERROR
    assert "need a CUDA device" in output


def test_the_device_is_in_the_key_of_every_job_that_teaches_trains_or_drafts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    specs = Plan(["experiment=tiny", "target.device=cuda:1"]).specs
    rules = ("teacher_shard", "train_", "pilot_sweep", "pilot_timing", "pilot_quality")
    found = [spec.ingredients.settings for name, spec in specs.items() if name.startswith(rules)]
    assert {settings["engine"]["device"] for settings in found} == {"cuda:1"}
