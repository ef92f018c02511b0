import contextlib
import shlex
import sys

import pytest
from support import standin
from support.requests import in_process
from support.workflow import fresh  # noqa: F401

from draftgate.evidence.view import Finished
from draftgate.pipeline import runner
from draftgate.pipeline.plan import Plan
from draftgate.subjects.server.subject import ServerSubject


class Study:
    """Runs the jobs of a server study in this process."""

    def __init__(self, folder):
        self.results, self._ran = folder / "results", {}
        self.settings = [
            *("experiment=tiny", f"results_dir={self.results}", "decision.max_contention=100"),
            *("server.gate.prompts=2", "server.gate.noise_samples=8", "decision.schedules=2"),
            "decision.load_requests=0",
        ]

    def on(self, dialect, ordinary, *settings, **arms):
        """Each server is a command, or something with a `url`."""
        servers = {"ordinary": ordinary} | {f"arms.{name}": arm for name, arm in arms.items()}
        for name, server in servers.items():
            given = f"command={server}" if isinstance(server, str) else f"url={server.url}"
            self.settings.append(f"server.{name}.{given}")
        self.settings += [f"server.dialect={dialect}", *settings]
        return self

    def plan(self, *settings):
        return Plan([*self.settings, *settings])

    def run(self, target="serving_decision", *settings):
        """The evidence of `target`, or of the job before it that failed."""
        plan = self._ran[*self.settings, *settings] = self.plan(*settings)
        needed = {target}
        for name in reversed(plan.specs):
            needed |= plan.specs[name].ingredients.upstream.keys() if name in needed else set()
        for name in (name for name in plan.specs if name in needed):
            if runner.run(plan.specs[name], plan.root):
                break
        return self.evidence(name, *settings)

    def evidence(self, job, *settings):
        plan = self._ran.get((*self.settings, *settings)) or self.plan(*settings)
        return Finished(plan.store().standing(job, plan.specs[job].key).folder)


@pytest.fixture
def study(tmp_path, monkeypatch):
    # These tests count requests, and any hiccup would add two. The contract tests cover that.
    monkeypatch.setattr(ServerSubject, "can_retime", lambda *_: False)
    with in_process():
        yield Study(tmp_path)


@pytest.fixture
def serve():
    """Starts a stand-in in a thread."""
    with contextlib.ExitStack() as stack:
        yield lambda *words: stack.enter_context(
            standin.running(standin.Standin(standin.options(words)))
        )


@pytest.fixture
def record(tmp_path):
    return tmp_path / "record.txt"


@pytest.fixture
def command(record):
    """Of a stand-in that is a program."""
    return shlex.join([sys.executable, "-S", standin.__file__, "--record", str(record)])
