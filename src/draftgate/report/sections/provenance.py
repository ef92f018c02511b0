"""What was run, on what, at what cost, and what it does not show."""

from collections.abc import Iterator
from typing import Any

from draftgate.evidence.records import Manifest
from draftgate.evidence.redact import redact
from draftgate.report.blocks import Block, Heading, Paragraph, Table
from draftgate.report.sources import Sources, badge, target_name
from draftgate.report.text import count, measured, memory, number, several

_LIMITS = (
    "The intervals describe these prompts on this machine, engine and precision. They do not "
    "carry over to other hardware, nor to a load that was not replayed.",
    "Exactness is against the target's own outputs. Nothing here measures how good those are.",
    "Timings vary from run to run, so a repeat will not give the same digits. A job's peak "
    "memory is that of its own process: with a second copy of the model as the reference, and "
    "without any server.",
)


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
    yield Table.of(
        sources.stages.items(),
        {
            "Stage": lambda stage: stage[0],
            "State": lambda stage: badge(stage[0], stage[1].state),
            "Reason": lambda stage: sources.reason(stage[1].reason),
        },
        "Stages",
    )
    hashes = {
        f"{name}: {file}": sha256
        for job in manifests
        for name, files in job.input_hashes.items()
        for file, sha256 in files.items()
    }
    ordered = sources.summary("workload").get("ordered_prompts_sha256")
    yield Table.facts({"ordered prompts": ordered, **hashes}, "Input hashes (SHA-256)")
    yield Heading("Limits", level=3)
    yield from (Paragraph(limit, "note") for limit in _LIMITS)


def _study(sources: Sources) -> dict[str, str | None]:
    study, workload = sources.study, sources.manifest("workload")
    facts = {
        "Study": f"{sources.name or study.id}, experiment {study.experiment}: {study.label}",
        "Overrides": " ".join(sources.overrides) or "none",
        "Policy": sources.policy,
        "Data rights": workload.data_rights if workload else None,
    }
    if limits := sources.thresholds.items():
        facts["Thresholds"] = ", ".join(f"{name} {value}" for name, value in limits)
    return facts


def _set_up(sources: Sources) -> dict[str, str | None]:
    if not (gate := sources.manifest("verifier_gate") or sources.manifest("server_gate")):
        return {}
    hardware = "{processor}, {cores} cores, {memory_gib} GiB, {system}".format(**gate.machine)
    if not gate.engine:
        machine = ", ".join([hardware, *gate.machine["gpus"]])
        return {"Server": sources.summary("serving_decision").get("subject"), "Machine": machine}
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
        timing, decoding = (sources.setting(timed.job, name) for name in ("timing", "decoding"))
        facts = {
            "Samples": _samples(sources, timing, decoding["max_new_tokens"]),
            "Intervals": f"{sources.bootstrap.confidence:.0%}, "
            f"{sources.bootstrap.resamples:,} resamples of documents",
            "Output check": f"{sources.reason(timed.reason)} ({timed.summary['requests']} calls)",
            "Contention while timing": _contention(timed),
            "Peak memory while timing": memory(timed.peak_memory_bytes),
        }
    if cost := sources.summary("target_streams"):
        facts["Cost of the n-gram text"] = (
            f"{cost['train_tokens']:,} tokens from the target, in "
            f"{measured(cost['train_seconds'], ' s')}"
        ) + (
            f"; {cost['logged_tokens']:,} logged tokens, read in "
            f"{measured(cost['logged_seconds'], ' s')}"
        ) * bool(cost["logged_tokens"])
    return facts


def _samples(sources: Sources, timing: dict[str, Any], budget: int) -> str:
    rows = [
        one for one in sources.rows("baseline_timing", "requests") if one.condition == "measured"
    ]
    everyone, controlled, generated = (
        len({one.prompt_id for one in rows if one.arm == arm})
        for arm in ("ordinary", "no_proposal", "generate")
    )
    return (
        f"{several(everyone, 'test prompt')} of up to {budget} new tokens, paired and "
        f"counterbalanced, after a cold call and {several(timing['warmups'], 'warm-up')}; "
        f"{controlled} with the controls and {several(timing['repeats'], 'repeat')}, "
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
        job.commit[:12] + " with uncommitted changes" * bool(job.dirty)
        if job.commit
        else "not run from a checkout; see each job's source digest"
        for job in manifests
    )
    return {"Source commit": ", ".join(commits)}
