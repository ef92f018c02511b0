"""What was run, on what, at what cost, and what it does not show."""

from collections.abc import Iterator
from typing import Any

from draftgate.evidence.records import Manifest, Record
from draftgate.evidence.redact import redact
from draftgate.pilot.verdict import GoNoGo
from draftgate.report.blocks import Block, Heading, Paragraph, Table
from draftgate.report.sources import Sources, badge, stage_table, target_name
from draftgate.report.text import count, measured, memory, number, several
from draftgate.study.records import Workload
from draftgate.study.verdicts import Decision, Timed
from draftgate.subjects.engine.records import BaselineJob, Streams, VerifierGate
from draftgate.subjects.server.records import Gate

_LIMITS = (
    "The intervals describe these prompts on this machine, engine and precision. They do not "
    "carry over to other hardware, nor to a load that was not replayed.",
    "Exactness is against the target's own outputs. Nothing here measures how good those are.",
    "Timings vary from run to run, so a repeat will not give the same digits. A job's peak "
    "memory is that of its own process: with a second copy of the model as the reference, and "
    "without any server.",
)


class _Bars(Record):
    """The thresholds of the two decisions, under the names that their jobs give them."""

    thresholds: dict[str, Any] = {}
    decision: dict[str, Any] = {}


def blocks(sources: Sources) -> Iterator[Block]:
    manifests = [evidence.manifest for evidence in sources.jobs.values()]
    yield Heading("Provenance and limits")
    yield Table.facts(_study(sources) | _set_up(sources) | _timing(sources) | _code(manifests))
    on_gpu = any(job.peak_gpu_bytes for job in manifests)
    yield Table.of(
        manifests,
        {
            "Job": lambda job: job.job,
            "Verdict": lambda job: badge(job.job, job.verdict),
            "Key / attempt": lambda job: f"{job.key}/{job.attempt}",
            "Source digest": lambda job: job.source_digest[:12],
            "Finished (UTC)": lambda job: job.finished[:16].replace("T", " "),
            "Seconds": lambda job: measured(job.seconds),
            "Resumed": lambda job: count(job.resumed),
            "Peak memory": lambda job: memory(job.peak_memory_bytes),
            "Other cores": lambda job: number(job.contention["other_cores"]),
        }
        | ({"GPU memory": lambda job: memory(job.peak_gpu_bytes or 0)} if on_gpu else {}),
        "Jobs",
    )
    yield stage_table(sources, "Stages")
    hashes = {
        f"{name}: {file}": sha256
        for job in manifests
        for name, files in job.input_hashes.items()
        for file, sha256 in files.items()
    }
    workload = sources.summary_of(Workload)
    ordered = workload.ordered_prompts_sha256 if workload else None
    yield Table.facts({"ordered prompts": ordered, **hashes}, "Input hashes (SHA-256)")
    overrides = [[override] for override in sources.settings.overrides]
    yield Table(["Setting"], overrides, "The settings that this study gave")
    yield Heading("Limits", level=3)
    yield from (Paragraph(limit, "note") for limit in _LIMITS)


def _study(sources: Sources) -> dict[str, str | None]:
    study, workload = sources.settings.study, sources.manifest(Workload.JOB)
    decided = sources.basis.passed(GoNoGo.JOB, Decision.JOB)
    bars = decided.settings_as(_Bars) if decided else _Bars()
    thresholds = (bars.thresholds | bars.decision).items()
    set_aside = {name for job in sources.jobs.values() for name in job.manifest.set_aside}
    return {
        "Study": f"{sources.settings.name}: {study.label}",
        "Policy": sources.settings.decoding.policy,
        "Data rights": workload.data_rights if workload else None,
        "Thresholds": ", ".join(f"{name} {value}" for name, value in thresholds),
        "Faults that were set aside": ", ".join(sorted({*set_aside, *sources.settings.set_aside})),
    }


def _set_up(sources: Sources) -> dict[str, str | None]:
    if not (gate := sources.manifest(VerifierGate.JOB) or sources.manifest(Gate.JOB)):
        return {}
    hardware = "{processor}, {cores} cores, {memory_gib} GiB, {system}".format(**gate.machine)
    if not gate.engine:
        machine = ", ".join([hardware, *gate.machine["gpus"]])
        decision = sources.basis.decision
        return {"Server": decision.subject if decision else None, "Machine": machine}
    libraries = gate.ingredients.libraries.items()
    return {
        "Target": target_name(gate),
        "Engine": "{engine}, {dtype} on {device}; kernels: {kernels}".format(**redact(gate.engine)),
        "Commit method": gate.engine["commit"],
        "Machine": ", ".join([hardware, *gate.machine["gpus"], several(gate.threads, "thread")]),
        "Libraries": ", ".join(f"{name} {version}" for name, version in libraries),
    }


def _timing(sources: Sources) -> dict[str, str | None]:
    facts: dict[str, str | None] = {}
    if timed := sources.manifest("baseline_timing"):
        facts = {
            "Samples": _samples(sources, timed.settings_as(BaselineJob)),
            "Intervals": f"{sources.bootstrap.confidence:.0%}, "
            f"{sources.bootstrap.resamples:,} resamples of documents",
            "Output check": f"{timed.reason} ({timed.summary_as(Timed).requests} calls)",
            "Contention while timing": _contention(timed),
            "Peak memory while timing": memory(timed.peak_memory_bytes),
        }
    if cost := sources.summary_of(Streams):
        text = f"{cost.train_tokens:,} tokens from the target, in {measured(cost.train_seconds)} s"
        if cost.logged_tokens:
            seconds = measured(cost.logged_seconds)
            text += f"; {cost.logged_tokens:,} logged tokens, read in {seconds} s"
        facts["Cost of the n-gram text"] = text
    return facts


def _samples(sources: Sources, settings: BaselineJob) -> str:
    timing, budget = settings.timing, settings.decoding.max_new_tokens
    rows = [
        one for one in sources.rows("baseline_timing", "requests") if one.condition == "measured"
    ]
    everyone, controlled, generated = (
        len({one.prompt_id for one in rows if one.arm == arm})
        for arm in ("ordinary", "no_proposal", "generate")
    )
    return (
        f"{several(everyone, 'test prompt')} of up to {budget} new tokens, paired and "
        f"counterbalanced, after a cold call and {several(timing.warmups, 'warm-up')}; "
        f"{controlled} with the controls and {several(timing.repeats, 'repeat')}, "
        f"{generated} with generate"
    )


def _contention(job: Manifest) -> str:
    text = (
        "other processes kept {other_cores:.2f} cores busy, the hypervisor took "
        "{stolen_cores:.2f}; load average before: {load_average_before:.2f}"
    ).format(**job.contention)
    if (earlier := job.contention.get("earlier_other_cores")) is not None:
        text += f"; before the job was resumed, others kept {earlier:.2f} cores busy"
    if loads := job.contention["gpu_load_before"]:
        text += f"; GPU load before: {', '.join(f'{load:.0%}' for load in loads)}"
    return text


def _code(manifests: list[Manifest]) -> dict[str, str | None]:
    commits = dict.fromkeys(
        job.commit[:12] + (" with uncommitted changes" if job.dirty else "")
        if job.commit
        else "not run from a checkout; see each job's source digest"
        for job in manifests
    )
    return {"Source commit": ", ".join(commits)}
