import shutil

import pytest
import torch
from support import emulated

from draftgate.targets.fused import abi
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


@pytest.fixture(
    scope="module", params=["default", "own threads", "clang", "arm", "x86-64-v2", "x86-64-v3"]
)
def kernel(request, tmp_path_factory):
    tools = {"clang": ["clang"], "arm": [emulated.COMPILER, emulated.EMULATOR]}
    if missing := [tool for tool in tools.get(request.param, []) if not shutil.which(tool)]:
        pytest.skip(f"needs {' and '.join(missing)}")
    if request.param == "arm":
        return emulated.ArmKernel(tmp_path_factory.mktemp("arm"))
    if request.param.startswith("x86"):  # SSE and AVX2.
        if not torch.cpu.get_capabilities().get("avx2"):
            pytest.skip("needs an x86 processor with AVX2")
        return abi.library(f"cc -march={request.param}")
    if request.param == "own threads":  # As where torch brings no OpenMP runtime.
        library = abi.library("cc -DSEPARATE_BUILD")
        library.borrow_threads(None, None, None)
        return library
    return abi.library("clang" if request.param == "clang" else "cc")


@pytest.fixture
def each_build(kernel, native, monkeypatch):
    monkeypatch.setattr(abi, "library", lambda compiler: kernel)
    return native


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
