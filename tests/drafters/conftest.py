import pytest

from draftgate import load_target
from draftgate.targets.sources import TINY


@pytest.fixture(scope="session")
def target():
    return load_target(TINY)


@pytest.fixture
def prompt():
    return [5, 6, 7, 5, 6, 8, 9, 5, 6, 7]
