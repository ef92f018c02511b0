import json
import os
import shutil
import subprocess
import sys

import pytest
from support.workflow import CHECKOUT, TINY


@pytest.mark.slow
def test_a_wheel_runs_a_stage_outside_the_checkout(tmp_path):
    site = tmp_path / "site"

    def python(*arguments):
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(site), "TMPDIR": str(tmp_path)},
            capture_output=True,
            text=True,
        )
        assert not done.returncode, done.stdout + done.stderr
        return done.stdout

    python("-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", CHECKOUT)
    [wheel] = tmp_path.glob("dist/*.whl")
    shutil.unpack_archive(wheel, site, "zip")

    place = python("-c", "from draftgate.settings.project import PROJECT; print(PROJECT)")
    assert place.startswith(str(site))
    python("-m", "draftgate.cli", "run", "verifier_gate", TINY)
    status = json.loads(python("-m", "draftgate.cli", "status", "--json", TINY))
    assert status["verifier_gate"]["state"] == "passed"
