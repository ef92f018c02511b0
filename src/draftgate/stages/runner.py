"""Run one job from its spec: check, measure, derive, and write evidence.json last.

A stage module has `derive(evidence) -> Findings`, and `measure(job)` if it has work of its own.
"""

import contextlib
import dataclasses
import importlib
import json
import os
import shutil
import sys
import time
import traceback
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from draftgate.errors import DraftgateError
from draftgate.evidence.gate import check_machine, check_source, check_upstream, refusal
from draftgate.evidence.hashing import digest, write_text
from draftgate.evidence.locks import locked, machine_lock
from draftgate.evidence.provenance import commit_and_dirty
from draftgate.evidence.records import MANIFEST, Manifest, Spec, Upstream
from draftgate.evidence.store import Store
from draftgate.measure.contention import watch_contention
from draftgate.measure.machine import this_machine
from draftgate.measure.memory import process_peak_bytes
from draftgate.stages.job import Job, say


def run(spec: Spec, root: Path) -> bool:
    """Bring the job's evidence up to date. False if its verdict is `failed`."""
    with locked(
        root / spec.name / spec.key / ".lock", lambda: say(spec.name, "waits for its twin")
    ):
        store = Store(root)
        own, newest = store.standing(spec.name, spec.key), store.newest(spec.name, spec.key)
        forced = spec.supersedes is not None and newest <= spec.supersedes
        if own.damaged and not forced:
            raise refusal(spec, spec.name, own)
        if own.usable and not forced:
            return True
        upstream = check_upstream(spec, store, spec.ingredients.upstream)
        gates = check_upstream(spec, store, spec.gates)
        check_source(spec, "draftgate.stages.runner")
        check_machine(spec)

        resume = not forced and own.folder is not None and _can_resume(own.folder, upstream)
        folder = store.folder(spec.name, spec.key, newest + (not resume))
        waiting = "waits for other draftgate work on this machine"
        with (
            machine_lock(lambda: say(spec.name, waiting), alone=spec.timed),
            _recorded_start(folder, upstream) as earlier_starts,
        ):
            say(spec.name, "resumes" if earlier_starts else "starts")
            manifest = _execute(spec, folder, upstream, gates, earlier_starts)
            manifest.write(folder)
        shutil.rmtree(folder / "shards", ignore_errors=True)  # Their rows are in the tables now.
        say(spec.name, f"{manifest.verdict} in {manifest.seconds:.0f} s: {manifest.reason}")
        return manifest.verdict != "failed"


def _can_resume(folder: Path, upstream: dict[str, Upstream]) -> bool:
    """Shards that were measured from other upstream attempts must not be mixed with new ones."""
    if (folder / MANIFEST).exists():
        return False
    try:
        first = json.loads(min(folder.glob("starts/*.json")).read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return not any(folder.glob("shards/*"))
    return bool(first["upstream"] == {job: read.sha256 for job, read in upstream.items()})


@contextlib.contextmanager
def _recorded_start(folder: Path, upstream: dict[str, Upstream]) -> Iterator[int]:
    earlier = len(list(folder.glob("starts/*.json")))
    path = folder / "starts" / f"{earlier + 1:04}.json"
    record = {"at": _now(), "upstream": {job: read.sha256 for job, read in upstream.items()}}
    for litter in folder.rglob(".*.partial"):
        litter.unlink(missing_ok=True)
    write_text(path, json.dumps(record))
    try:
        yield earlier
    except Exception as error:
        failure = {"error": _one_line(error), "traceback": traceback.format_exc()}
        with contextlib.suppress(OSError):  # The error may be a full disk.
            write_text(path, json.dumps(record | failure, indent=1))
        raise


def _execute(
    spec: Spec,
    folder: Path,
    upstream: dict[str, Upstream],
    gates: dict[str, Upstream],
    resumed: int,
) -> Manifest:
    started, began = _now(), time.monotonic()
    commit, dirty = commit_and_dirty()
    # Read when torch is imported, which the stage does. Snakemake sets them to its own count.
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(spec.threads)
    stage, job = importlib.import_module(spec.module), Job(folder, spec, upstream)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(spec.threads)
    with watch_contention() as contention:
        if hasattr(stage, "measure"):
            stage.measure(job)
        findings = stage.derive(job)
    for table, rows in findings.tables.items():
        job.write(table, rows, derived=True)

    inherited = (job.upstream(name).manifest.data_rights for name in upstream)
    loaded = {name for name in sys.modules if name.partition(".")[0] == "draftgate"}
    return Manifest(
        study_id=spec.config["study"]["id"],
        experiment=spec.config["study"]["experiment"],
        stage=spec.stage,
        job=spec.name,
        module=spec.module,
        key=spec.key,
        attempt=int(folder.name),
        verdict=findings.verdict,
        reason=findings.reason,
        summary=findings.summary,
        started=started,
        finished=_now(),
        seconds=time.monotonic() - began,
        resumed=resumed,
        commit=commit,
        dirty=dirty,
        source_digest=digest(spec.ingredients.source),
        undigested_modules=sorted(loaded - spec.ingredients.source.keys()),
        ingredients=spec.ingredients,
        config=spec.config,
        overrides=spec.overrides,
        inputs=spec.inputs,
        input_hashes=job.input_hashes,
        data_rights=job.data_rights or next(filter(None, inherited), None),
        machine={"label": this_machine().label, **dataclasses.asdict(this_machine())},
        threads=spec.threads,
        engine=job.engine,
        contention=dataclasses.asdict(contention),
        peak_memory_bytes=process_peak_bytes(),
        outputs=job.outputs,
        upstream=upstream,
        gates=gates,
    )


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _one_line(error: Exception) -> str:
    return str(error) if isinstance(error, DraftgateError) else f"{type(error).__name__}: {error}"


def main(spec_file: Path) -> int:
    """Specs lie in a folder of the results folder."""
    spec = Spec.model_validate_json(spec_file.read_bytes())
    try:
        return 0 if run(spec, spec_file.parents[1]) else 1
    except (DraftgateError, OSError, MemoryError) as error:
        say(spec.name, f"error: {_one_line(error)}")
        return 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
