import tarfile
from pathlib import Path

import pytest
from support.reported import sources_of
from support.results import results  # noqa: F401
from support.workflow import finished, project  # noqa: F401

from draftgate.evidence.view import Finished

RELEASED = Path(__file__).parents[1] / "evidence" / "studies_format_1.tar.xz"


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(RELEASED) as tar:
        tar.extractall(folder, filter="data")
    return folder / "results"


@pytest.fixture
def study_of(released):
    """The stored `engine` or `server` study, whose manifests a test may change in memory."""

    def sources(subject):
        runs = (Finished(path.parent) for path in released.glob("*/*/1/evidence.json"))
        jobs = {run.manifest.job: run for run in runs if run.manifest.study_id == subject}
        config = jobs.pop("report").manifest.config
        return sources_of(jobs, config, subject)

    return sources
