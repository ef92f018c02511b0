"""Kills, interrupts and rivals, through real Snakemake on the toy jobs."""

import contextlib
import os
import signal
import time

import psutil
import pyarrow.parquet as pq
from support.toy import SHARDS
from support.workflow import TINY

_PATIENCE_S = 120


@contextlib.contextmanager
def running(toy):
    run = toy.start("-m", "draftgate.cli", "run", TINY)
    try:
        yield run
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(run.pid, signal.SIGKILL)
        run.wait()
        run.stdout.close()


@contextlib.contextmanager
def paused_at(toy, point):
    """A run, and the process of its `rows` job, which waits at `point`."""
    pause, paused = toy.work / f"pause-{point}", toy.work / f"paused-{point}"
    pause.touch()
    with running(toy) as run:
        deadline = time.monotonic() + _PATIENCE_S
        while not paused.exists():
            assert run.poll() is None, run.stdout.read()
            assert time.monotonic() < deadline
            time.sleep(0.02)
        yield run, psutil.Process(int(paused.read_text()))
    pause.unlink(missing_ok=True)
    paused.unlink()


def ending(run):
    output = run.communicate(timeout=_PATIENCE_S)[0]  # Ends only when every process has.
    assert "Traceback" not in output
    return run.returncode, output.splitlines()[-1]


def assert_each_row_once(toy, resumed):
    (folder,) = toy.attempts("rows")
    assert pq.read_table(folder / "rows.parquet")["value"].to_pylist() == list(range(2 * SHARDS))
    assert (toy.work / "worked").read_text().split() == [str(index) for index in range(SHARDS)]
    assert toy.evidence("rows")["resumed"] == resumed
    assert toy.evidence("go_no_go")["verdict"] == "passed"


def test_one_attempt_outlasts_kills_interrupts_and_a_full_disk(new_toy):
    with paused_at(new_toy, 0) as (run, _):
        os.killpg(run.pid, signal.SIGKILL)

    with paused_at(new_toy, 2) as (run, job):
        job.kill()
        status, last = ending(run)
        assert status == 1
        assert last.startswith("draftgate: rows was killed")

    with paused_at(new_toy, 3) as (run, _):
        os.killpg(run.pid, signal.SIGINT)
        assert ending(run) == (130, "draftgate: interrupted; run again to resume")

    (new_toy.work / "full-4").touch()
    with running(new_toy) as run:
        status, last = ending(run)
        assert status == 1
        assert last.startswith("draftgate: rows failed: the disk is full")
    (new_toy.work / "full-4").unlink()

    with paused_at(new_toy, "end") as (run, _):
        run.terminate()
        assert ending(run)[0] == 130

    with paused_at(new_toy, "end") as (run, job):
        run.kill()
        run.communicate(timeout=_PATIENCE_S)
        assert psutil.wait_procs([job], 10)[1] == []

    new_toy.draftgate("run")
    assert_each_row_once(new_toy, resumed=6)


def test_a_live_run_holds_the_lock_and_an_orphan_job_is_waited_for(new_toy):
    with paused_at(new_toy, 3) as (first, _):
        for rival in (new_toy.draftgate("run", check=False), new_toy.snakemake(check=False)):
            assert rival.returncode
            assert "run is using results" in rival.stderr

        (keeper,) = psutil.Process(first.pid).children()
        keeper.suspend()  # Or it would end Snakemake and the job.
        first.kill()
        with running(new_toy) as second:
            assert "waits for a Snakemake" in second.stdout.readline()
            keeper.kill()
            assert "[rows] waits for the same job" in next(x for x in second.stdout if x[0] == "[")
            (new_toy.work / "pause-3").unlink()
            assert ending(second)[0] == 0
    assert_each_row_once(new_toy, resumed=0)
