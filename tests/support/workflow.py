"""The real workflow, on a copy of the project that a test may edit.

A test module imports the fixtures that it uses:

    from support.workflow import finished, fresh, project  # noqa: F401

While writing tests, set DRAFTGATE_TEST_RUN to a folder to keep the shared run, with the code that
made it, from one pytest session to the next.
"""

import atexit
import functools
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock

CHECKOUT = Path(__file__).parents[2]
TINY = "experiment=tiny"
_PARTS = ("src", "config", "workflow", "profiles", "data")
_WARM = Path(__file__).with_name("warm")
_UNPATCHED = os.environ | {"HF_HUB_OFFLINE": "1"}


@functools.cache
def _warm_libraries():
    """The socket of a process that forks for each job, and ends when this one does."""
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp())
    words = [sys.executable, _WARM / "libraries.py", place := f"{folder}/socket"]
    server = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=_UNPATCHED)
    atexit.register(server.communicate)
    server.stdout.readline()
    return place


def warmed(python_path):
    """Variables under which a job starts with its libraries loaded, and is no child of its run."""
    paths = os.pathsep.join([str(python_path), str(_WARM)])
    return {"PYTHONPATH": paths, "DRAFTGATE_TEST_WARM": _warm_libraries()}


@dataclass(frozen=True, slots=True)
class Project:
    """Commands run in `work`, on the code in `code`, always at `experiment=tiny`."""

    root: Path
    cache: Path  # Compiled kernels and the like, which copies share.
    output: str = ""  # Of the run that made its results: stderr, then stdout.

    @classmethod
    def create(cls, root, cache):
        project = cls(root, cache)
        for part in _PARTS:
            shutil.copytree(CHECKOUT / part, project.code / part)
        shutil.copy2(CHECKOUT / "Snakefile", project.code)
        project.work.mkdir()
        (root / "tmp").mkdir()
        return project

    def clone(self, root):
        shutil.copytree(self.root, root, symlinks=True)
        return Project(root, self.cache)

    @property
    def code(self):
        return self.root / "code"

    @property
    def work(self):
        return self.root / "work"

    @property
    def results(self):
        return self.work / "results"

    @property
    def environment(self):
        return os.environ | {
            "PYTHONPATH": str(self.code / "src"),
            "TMPDIR": str(self.root / "tmp"),  # And so a machine lock of its own.
            "XDG_CACHE_HOME": str(self.cache),
            "HF_HUB_OFFLINE": "1",
        }

    def start(self, *arguments):
        """In a process group of its own, which its jobs share, with stderr joined to stdout."""
        return subprocess.Popen(
            [sys.executable, *arguments],
            cwd=self.work,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            # A suite that a shell put in the background would pass on its deafness to Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def python(self, *arguments, check=True):
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=self.work,
            env=self.environment | warmed(self.code / "src"),
            capture_output=True,
            text=True,
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def draftgate(self, command, *words, check=True):
        return self.python("-m", "draftgate.cli", command, TINY, *words, check=check)

    def snakemake(self, *arguments, settings=(), check=True):
        return self.python(
            *("-m", "snakemake", *arguments, "--cores", "1"),
            *("--snakefile", str(self.code / "Snakefile")),
            *("--config", "set=" + shlex.join([TINY, *settings])),
            check=check,
        )

    def status(self, *settings):
        return json.loads(self.draftgate("status", "--json", *settings).stdout)

    def attempts(self, job="*"):
        """The folder of each finished attempt, oldest first."""
        found = self.results.glob(f"{job}/*/[0-9]*/evidence.json")
        return [path.parent for path in sorted(found, key=lambda path: path.stat().st_mtime_ns)]

    def evidence(self, job):
        """The job's newest evidence.json."""
        return json.loads((self.attempts(job)[-1] / "evidence.json").read_text())

    def append(self, module, text):
        """Add to a module of the package, named as in `pilot/go_no_go.py`."""
        with (self.code / "src" / "draftgate" / module).open("a") as file:
            file.write(f"\n{text}\n")


def _shared_folder(factory):
    if kept := os.environ.get("DRAFTGATE_TEST_RUN"):
        return Path(kept).absolute()
    base = factory.getbasetemp()
    return (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "workflow"


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """One finished run of `protocol`, made once for all workers. Read it, but change nothing."""
    shared = _shared_folder(tmp_path_factory)
    shared.mkdir(parents=True, exist_ok=True)
    root, outcome = shared / "run", shared / "outcome.json"
    with FileLock(shared / "lock"):
        if not outcome.exists():
            shutil.rmtree(root, ignore_errors=True)
            done = Project.create(root, shared / "cache").draftgate("run", "protocol", check=False)
            outcome.write_text(json.dumps([done.returncode, done.stderr + done.stdout]))
    status, output = json.loads(outcome.read_text())
    assert status == 0, output
    return Project(root, shared / "cache", output)


@pytest.fixture
def project(finished, tmp_path):
    """A copy of the finished run, code included."""
    return finished.clone(tmp_path / "project")


@pytest.fixture
def fresh(tmp_path_factory, tmp_path):
    """A copy of the project with no results."""
    return Project.create(tmp_path / "fresh", _shared_folder(tmp_path_factory) / "cache")
