import tarfile
from pathlib import Path

import pytest
from support.results import results  # noqa: F401
from support.workflow import finished, fresh, project  # noqa: F401

HERE = Path(__file__).parent
FIXTURES = [HERE / "format_1.tar.xz", HERE / "studies_format_1.tar.xz"]
PUBLISHED = [  # By the release that wrote format 1.
    next((HERE.parents[1] / "docs" / "studies").glob(f"{name}.tar.*"))
    for name in ("DG-002", "DG-003", "DG-004", "DG-005", "gate")
]


def unpack(archive, folder):
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    [root] = folder.iterdir()
    return root


@pytest.fixture(scope="session", params=FIXTURES + PUBLISHED, ids=lambda path: path.name)
def released(request, tmp_path_factory):
    """Each results folder and bundle that a release wrote. Tests only read it."""
    return unpack(request.param, tmp_path_factory.mktemp("released"))


@pytest.fixture
def studies(tmp_path):
    """A results folder with the release's studies `engine` and `server`, for a test to change."""
    return unpack(HERE / "studies_format_1.tar.xz", tmp_path / "studies")


@pytest.fixture
def published(tmp_path):
    """A published bundle, for a test to change."""
    return unpack(HERE.parents[1] / "docs" / "studies" / "DG-004.tar.gz", tmp_path / "published")
