import pytest
import torch

from draftgate.targets.fused.engine import FusedTarget


@pytest.fixture
def portable(monkeypatch):
    """Builds a target as on a machine without a compiler."""

    def build(model):
        with monkeypatch.context() as patch:
            patch.setenv("CC", "/nonexistent")
            with pytest.warns(UserWarning, match="no C compiler.*slower kernels"):
                return FusedTarget(model)

    return build


@pytest.fixture
def native():
    def build(model):
        target = FusedTarget(model)
        assert target.info.kernels.startswith("native")
        return target

    return build


@pytest.fixture(params=["native", "portable"])
def build(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
