"""Run one job from its spec: check, measure, derive, and write evidence.json last.

A stage module has `derive(evidence) -> Findings`, and `measure(job)` if it has work of its own.
"""

import contextlib
import dataclasses
import gc
import importlib
import os
import shutil
import sys
import time
import traceback
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from draftgate.errors import DraftgateError
from draftgate.evidence.faults import STANDING, faults_against
from draftgate.evidence.gate import (
    check_libraries,
    check_machine,
    check_source,
    check_upstream,
    refusal,
)
from draftgate.evidence.hashing import digest
from draftgate.evidence.job import Job, ShardRecord, Skip
from draftgate.evidence.layout import point, spec_file
from draftgate.evidence.locks import locked, machine_lock
from draftgate.evidence.notes import leave_note, one_line
from draftgate.evidence.provenance import commit_and_dirty
from draftgate.evidence.public import is_output_public, printable_line, public_line
from draftgate.evidence.records import MANIFEST, Manifest, Spec, Upstream
from draftgate.evidence.starts import Start, read_starts
from draftgate.evidence.store import Store
from draftgate.evidence.undigested import Usage, outside_key_note
from draftgate.evidence.view import Findings
from draftgate.host.contention import Contention, watch_contention
from draftgate.host.machine import device_of, this_machine
from draftgate.host.memory import gpu_peak_bytes, process_peak_bytes
from draftgate.host.progress import never_silent, say

_RUNNER = "draftgate.pipeline.runner"


def run(spec: Spec, root: Path) -> str | None:
    """Bring the job's evidence up to date. Gives the reason if its verdict is `failed`."""
    twin = "waits for the same job in another process"
    with locked(root / spec.name / spec.key / ".lock", lambda: say(spec.name, twin)):
        store = Store(root, planned=[spec])
        own, newest = store.standing(spec.name, spec.key), store.newest(spec.name, spec.key)
        forced = spec.supersedes is not None and newest <= spec.supersedes
        if own.damaged and not forced:
            raise refusal(spec, spec.name, own)
        gates = check_upstream(spec, store, spec.gates)
        if own.usable and not forced:
            return None
        upstream = check_upstream(spec, store, spec.ingredients.upstream)
        check_source(spec, _RUNNER)
        check_libraries(spec)
        check_machine(spec)
        faults = faults_against(spec, root)
        if fatal := next((fault for fault in faults if fault.failed), None):
            return (
                f"{fatal.arm} has a fault that a second try cannot clear: {fatal.how}. Mend its "
                f"cause or, if you are sure that it was none, add set_aside=[{fatal.attempt}]"
            )

        # An attempt that is set aside may hold the rows of its fault.
        afresh = forced or f"{spec.name}/{spec.key}/{newest}" in spec.config["set_aside"]
        resume = not afresh and own.folder is not None and _can_resume(own.folder, upstream)
        folder = store.folder(spec.name, spec.key, newest + (not resume))
        waiting = "waits for other draftgate work on this machine"
        with (
            machine_lock(lambda: say(spec.name, waiting), alone=spec.timed),
            _recorded_start(folder, upstream) as earlier_starts,
        ):
            say(spec.name, "resumes" if earlier_starts else "starts")
            job = Job(folder, spec, upstream, gates)
            if faults:
                job.write(STANDING, faults)
            manifest = _execute(spec, job, upstream, gates, earlier_starts)
            manifest.write(folder)
        shutil.rmtree(folder / "shards", ignore_errors=True)  # Their rows are in the tables now.
        if manifest.outside_key:
            say(spec.name, outside_key_note(manifest.outside_key))
        say(spec.name, f"{manifest.verdict} in {manifest.seconds:.0f} s: {manifest.reason}")
        return f"{manifest.reason} (see {folder})" if manifest.verdict == "failed" else None


def _can_resume(folder: Path, upstream: dict[str, Upstream]) -> bool:
    """Work that was done from other upstream attempts must not be mixed with new work."""
    read = {job: one.sha256 for job, one in upstream.items()}
    same = all(start and start.upstream == read for start in read_starts(folder))
    return same and not (folder / MANIFEST).exists()


@contextlib.contextmanager
def _recorded_start(folder: Path, upstream: dict[str, Upstream]) -> Iterator[int]:
    earlier = len(read_starts(folder))
    start = Start(at=_now(), upstream={job: read.sha256 for job, read in upstream.items()})
    for litter in folder.rglob(".*.partial"):
        litter.unlink(missing_ok=True)
    start.write(folder, earlier + 1)
    try:
        yield earlier
        start.finished = True
    except Exception as error:
        start.error, start.screened = public_line(error), True
        start.traceback = traceback.format_exc()
        raise
    finally:
        with contextlib.suppress(OSError):  # The disk may be full.
            start.write(folder, earlier + 1)


def _execute(
    spec: Spec,
    job: Job,
    upstream: dict[str, Upstream],
    gates: dict[str, Upstream],
    resumed: int,
) -> Manifest:
    started, began = _now(), time.monotonic()
    commit, dirty = commit_and_dirty()
    # Read when torch is imported, which the stage does. Snakemake sets them to its own count.
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(spec.threads)
    usage = Usage(spec)
    on_servers = "servers" in spec.ingredients.settings
    speaking = never_silent(spec.name) if on_servers else contextlib.nullcontext()
    with watch_contention() as contention, usage.watched(), speaking:
        findings = _find(spec, job)
    for table, rows in findings.tables.items():
        job.write(table, rows, derived=True)

    inherited = (job.upstream(name).manifest.data_rights for name in upstream)
    modules, files = usage.undigested(job.input_hashes)
    machine = this_machine(device_of(spec.ingredients.settings))
    own_attempts = f"{spec.name}/"
    return Manifest(
        study_id=spec.config["study"]["id"],
        experiment=spec.config["study"]["experiment"],
        stage=spec.stage,
        job=spec.name,
        module=spec.module,
        key=spec.key,
        attempt=int(job.folder.name),
        verdict=findings.verdict,
        reason=findings.reason,
        summary=to_jsonable_python(findings.summary),
        faults=dict(findings.faults),
        set_aside=[name for name in spec.config["set_aside"] if name.startswith(own_attempts)],
        started=started,
        finished=_now(),
        seconds=time.monotonic() - began,
        resumed=resumed,
        commit=commit,
        dirty=dirty,
        source_digest=digest(spec.ingredients.source),
        undigested_modules=modules,
        undigested_files=files,
        ingredients=spec.ingredients,
        config=spec.config,
        overrides=spec.overrides,
        inputs=spec.inputs,
        input_hashes=job.input_hashes,
        data_rights=job.data_rights or next(filter(None, inherited), None),
        machine={"label": machine.label, **dataclasses.asdict(machine)},
        threads=spec.threads,
        engine=job.engine,
        contention=_with_earlier_starts(contention, job.earlier_shards),
        peak_memory_bytes=process_peak_bytes(),
        peak_gpu_bytes=gpu_peak_bytes(),
        outputs=job.outputs,
        upstream=upstream,
        gates=gates,
    )


def _find(spec: Spec, job: Job) -> Findings:
    for gate in (job.gate(name).manifest for name in spec.gates):
        if gate.verdict == "skipped":
            return Findings("skipped", gate.reason)
    # The libraries' objects last for good. Scanning them slows imports and stalls timed rounds.
    gc.disable()
    stage = importlib.import_module(spec.module)
    gc.freeze()
    gc.enable()
    check_source(spec, _RUNNER)  # Again: the wait for the machine may have been long.
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(spec.threads)
    try:
        if hasattr(stage, "measure"):
            stage.measure(job)
    except Skip as skip:
        job.outputs.clear()
        return Findings("skipped", str(skip), skip.summary)
    findings: Findings = stage.derive(job)
    return findings


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _with_earlier_starts(contention: Contention, shards: list[ShardRecord]) -> dict[str, Any]:
    """Figures for the rows that earlier starts left, beside those of this start."""
    record = dataclasses.asdict(contention)
    if seconds := sum(shard.seconds for shard in shards):
        record |= {
            "earlier_seconds": seconds,
            "earlier_other_cores": sum(one.other_cores * one.seconds for one in shards) / seconds,
            "earlier_stolen_cores": sum(one.stolen_cores * one.seconds for one in shards) / seconds,
        }
    return record


def main(output: Path, log: Path | None = None) -> int:
    """`output` is the link to make, `<results>/<job>/<key>/evidence.json`."""
    root, job, key = output.parents[2], *output.parts[-3:-1]
    planned = spec_file(root, job, key)
    spec = Spec.model_validate_json(planned.read_bytes())

    def note(ending: str | None) -> None:
        where = [f"the log of {job} is {log}"] if log else []
        leave_note(planned, [*where, f"{job} {ending}"] if ending else [])

    # This stays only if nothing below runs.
    note("was killed, perhaps for want of memory or time; run again to resume it")
    try:
        if not (fault := run(spec, root)):
            store = Store(root)
            point(output, store.folder(job, key, store.newest(job, key)) / MANIFEST)
    except KeyboardInterrupt:
        note("was interrupted; run again to resume it")
        return 130
    except Exception as error:
        if not (is_output_public() or isinstance(error, DraftgateError | OSError | MemoryError)):
            traceback.print_exc()
        say(job, f"error: {(fault := printable_line(error))}")
        if fault != one_line(error):
            say(job, f"its whole text is in the `starts` folder under {root / job / key}")
    note(fault and f"failed: {fault}")
    return 1 if fault else 0


if __name__ == "__main__":
    status = main(*map(Path, sys.argv[1:]))
    if "triton" in sys.modules:  # CUDA builds of torch load it. It reports frozen objects as leaks.
        gc.unfreeze()
    else:
        gc.freeze()  # Nor need they be scanned on the way out.
    sys.exit(status)
