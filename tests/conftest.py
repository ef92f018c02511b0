import os

import pytest

from draftgate.tracking.database import ENVIRONMENT

# A developer's own MLflow server must not be sent the tests' runs.
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ.update(ENVIRONMENT)

_OWN_RUN = {"fresh", "toy_code", "run_jobs"}


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=["cuda", "simulated"],
        help="run only the device tests, on this device",
    )


def pytest_configure(config):
    asked = config.getoption("device")
    if asked == "simulated":
        from support.simulated import install

        install()
    elif asked == "cuda" and not _has_cuda():
        raise pytest.UsageError(
            "these tests need a CUDA device, and torch finds none. Check `nvidia-smi`, "
            "CUDA_VISIBLE_DEVICES, and that torch is a CUDA build"
        )


def _has_cuda():
    import torch

    return torch.cuda.is_available()


@pytest.fixture(scope="session", autouse=True)
def _fixed_costs(tmp_path_factory):
    """`auto` gets a made-up cost table, and child processes keep theirs out of the user's cache."""
    from draftgate.decoding.costs import Cost, CostTable
    from draftgate.drafters import timings

    table = CostTable([Cost(1, 0, 1, 10.0), Cost(1, 0, 17, 14.0)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DRAFTGATE_COSTS_DIR", str(tmp_path_factory.mktemp("costs")))
        patch.setattr(timings, "_FORMAT", "made up")  # So that it never reads a child's real one.
        patch.setattr(timings, "measure", lambda target: table)
        yield


@pytest.fixture(scope="session")
def device(request):
    """The one that was asked for, or else CUDA where there is one."""
    asked = request.config.getoption("device")
    if not asked and not _has_cuda():
        pytest.skip("no CUDA device; add --device=simulated, as test_simulated.py does")
    return asked or "cuda"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Mark the workflow's tests. The shared run starts first, and its other readers come last.

    That way one worker makes it while the other has plenty to do.
    """
    if config.getoption("device"):
        others = [item for item in items if "device" not in item.fixturenames]
        config.hook.pytest_deselected(items=others)
        items[:] = [item for item in items if "device" in item.fixturenames]
    readers = [item for item in items if "finished" in item.fixturenames]
    runners = [item for item in items if _OWN_RUN & {*item.fixturenames}]
    for item in (*readers, *runners):
        item.add_marker("slow")
    later = set(readers[1:])
    items.sort(key=lambda item: (item in later, item not in readers[:1]))
