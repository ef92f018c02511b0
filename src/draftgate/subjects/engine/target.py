"""Load the configured target for a job, and hold it to what the verifier gate certified."""

from dataclasses import asdict
from typing import Any

from draftgate.errors import EvidenceError
from draftgate.evidence.job import Job
from draftgate.subjects.engine.audit import Audit
from draftgate.subjects.engine.records import OnTarget, VerifierGate
from draftgate.targets.checkpoint import Checkpoint, load_model
from draftgate.targets.load import load_target
from draftgate.targets.protocol import Target
from draftgate.targets.reuse import ReusingTarget
from draftgate.targets.sources import TINY

_LARGE_BYTES = 4e9  # From here on, a second widened copy is worth avoiding.


def open_target(job: Job) -> Target:
    settings = job.settings(OnTarget).engine
    target = load_target(
        job.input("target"), settings.engine, settings.dtype, device=settings.device
    )
    job.engine = asdict(target.info)
    return target


def open_reference(job: Job) -> Any:
    """A second instance, as the framework loads it. A large one's matrices stay in their files."""
    if (checkpoint := _checkpoint(job)) is None:
        return open_whole(job)
    if _is_large(checkpoint) and (mapped := checkpoint.mapped()) is not None:
        return mapped
    checkpoint.require(checkpoint.whole_bytes, "a second copy of its weights, as the reference")
    return checkpoint.whole()


def open_whole(job: Job) -> Any:
    settings = job.settings(OnTarget).engine
    return load_model(job.input("target"), None, settings.dtype, settings.device)


def is_large(job: Job) -> bool:
    """If so, `open_reference` may give a model that computes the same, but is not fit to time."""
    return (checkpoint := _checkpoint(job)) is not None and _is_large(checkpoint)


def _checkpoint(job: Job) -> Checkpoint | None:
    settings, model = job.settings(OnTarget).engine, job.input("target")
    return None if model == TINY else Checkpoint.open(model, None, settings.dtype, settings.device)


def _is_large(checkpoint: Checkpoint) -> bool:
    widened = checkpoint.stored.dtype.itemsize < checkpoint.dtype.itemsize
    return widened and checkpoint.device.type == "cpu" and checkpoint.whole_bytes > _LARGE_BYTES


def open_audit(job: Job, target: Target) -> Audit:
    """With the limit that the verifier gate fixed."""
    return Audit(target, lambda: open_reference(job), _certificate(job).limit or 0.0)


def certified_modes(job: Job) -> list[str]:
    return _certificate(job).modes


def _certificate(job: Job) -> VerifierGate:
    return job.gate(VerifierGate.JOB).manifest.summary_as(VerifierGate)


def open_certified(job: Job) -> Target:
    target = open_target(job)
    certified = job.gate("verifier_gate").manifest.engine or {}
    mend = "run `draftgate run verifier_gate --force` with the same settings"
    for name, value in asdict(target.info).items():
        if certified.get(name) != value:
            raise EvidenceError(
                f"verifier_gate certified {name}={certified.get(name)!r}, but the target now "
                f"loads with {value!r}; {mend}"
            )
    if target.info.can_branch and "tree" not in certified_modes(job):
        raise EvidenceError(f"verifier_gate did not certify trees on this target; {mend}")
    decoding = job.settings(OnTarget).decoding
    if not (decoding and decoding.prompt_reuse):
        return target
    if "reuse" not in certified_modes(job):
        raise EvidenceError(f"verifier_gate did not certify prompt reuse on this target; {mend}")
    return ReusingTarget(target, decoding.prompt_reuse_mb << 20)
