"""Three cheap jobs for testing the framework: `gate.a`, then `rows`, then `go_no_go`.

This one module is the code of each. Files in the working folder steer it: `fail-gate`, `pause-N`
and `full-N`, where N is a shard or `end`. Each shard that is worked on is logged in `worked`.
"""

import errno
import os
import time
from dataclasses import dataclass
from pathlib import Path

from draftgate.evidence.tables import Table
from draftgate.evidence.view import Findings

SHARDS = 6


@dataclass(frozen=True, slots=True)
class Row:
    value: int


ROWS, TOTAL = Table("rows", Row), Table("total", Row)


def _pass_by(point):
    if Path(f"full-{point}").exists():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    deadline, pause = time.monotonic() + 300, Path(f"pause-{point}")
    if pause.exists():
        Path("pid").write_text(str(os.getpid()))
        Path("pid").rename(f"paused-{point}")
    while pause.exists() and time.monotonic() < deadline:
        time.sleep(0.02)


def _shard(index):
    _pass_by(index)
    with Path("worked").open("a") as log:
        print(index, file=log)
    return {ROWS: [Row(2 * index), Row(2 * index + 1)]}


def measure(job):
    if job.ingredients.job == "gate.a":
        job.write(ROWS, [Row(int(Path("fail-gate").exists()))])
    elif job.ingredients.job == "rows":
        if job.has_input("file"):
            job.input("file")
        job.in_shards([ROWS], range(SHARDS), _shard)
        _pass_by("end")


def derive(evidence):
    source = evidence.upstream("rows") if evidence.upstream_names == ["rows"] else evidence
    total = sum(row.value for row in source.rows("rows", Row))
    if evidence.ingredients.job == "gate.a" and total:
        return Findings("failed", "a planted mismatch")
    return Findings("passed", f"total {total}", {"total": total}, {TOTAL: [Row(total)]})
