import tarfile
from pathlib import Path

import pytest
from support.results import results  # noqa: F401
from support.workflow import finished, project  # noqa: F401

HERE = Path(__file__).parent
FIXTURES = [HERE / "format_1.tar.xz", HERE / "studies_format_1.tar.xz"]
PUBLISHED = sorted((HERE.parents[1] / "docs" / "studies").glob("*.tar.*"))


@pytest.fixture(scope="session", params=FIXTURES + PUBLISHED, ids=lambda path: path.name)
def released(request, tmp_path_factory):
    """Each results folder and bundle that a release wrote. Tests only read it."""
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(request.param) as tar:
        tar.extractall(folder, filter="data")
    [root] = folder.iterdir()
    return root
