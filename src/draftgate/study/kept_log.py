"""The sample of a large log, kept among the results so that planning and the job read it once."""

import contextlib
import json
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from draftgate.evidence.hashing import digest, replacing
from draftgate.evidence.source import Sources
from draftgate.host.progress import say
from draftgate.settings.workload import SplitSettings
from draftgate.workloads.files import files_of, format_of
from draftgate.workloads.log import Log
from draftgate.workloads.read import read_log

SAMPLE = 10_000  # Requests.
WORTH_KEEPING = 4 << 20  # Bytes of a log.
_FOLDER, _MOST_KEPT = ".samples", 2


def sampled_log(
    path: Path, content: str, settings: SplitSettings, results: Path, *, bodies: bool
) -> Log:
    """`content` is the digest of its files."""
    how = settings.model_dump(include={"fields", "unreadable", "encoding"})
    files = files_of(path)
    key = digest([content, [*map(format_of, files)], how, bodies, Sources().hashes([__name__])])
    kept, adapter = results / _FOLDER / key, TypeAdapter(Log)
    with (
        contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile),
        np.load(kept) as stored,
    ):
        log = adapter.validate_python(json.loads(stored["log"].tobytes()))
        return replace(log, arrivals_s=stored["arrivals_s"])
    log = read_log(path, **how, bodies=bodies, sample=SAMPLE, tell=partial(say, "workload"))
    if log.requests > SAMPLE or sum(file.stat().st_size for file in files) >= WORTH_KEEPING:
        text = json.dumps(adapter.dump_python(replace(log, arrivals_s=())), default=str)
        with contextlib.suppress(OSError):  # Then it is read again.
            with replacing(kept) as scratch, scratch.open("wb") as file:
                np.savez(file, log=np.frombuffer(text.encode(), "u1"), arrivals_s=log.arrivals_s)
            newest = sorted(kept.parent.iterdir(), key=lambda file: -file.stat().st_mtime)
            for older in newest[_MOST_KEPT:]:
                older.unlink()
    return log
