import tarfile
from pathlib import Path

import pytest
from support.results import results  # noqa: F401
from support.workflow import finished, project  # noqa: F401


@pytest.fixture
def released(tmp_path):
    """The results of an engine study and a server study, with their store, as a release wrote."""
    with tarfile.open(Path(__file__).parents[1] / "evidence" / "studies_format_1.tar.xz") as tar:
        tar.extractall(tmp_path, filter="data")
    return tmp_path / "results"
