"""Freeze the prompts: read, split by document, and encode once."""

from collections import Counter
from collections.abc import Callable

from draftgate.evidence.job import Job
from draftgate.evidence.view import Evidence, Findings
from draftgate.study.freezing import Freezer, Room, local_encoder
from draftgate.study.frozen_rows import Fingerprint, StratumShare, Tally
from draftgate.study.intake import read_workload
from draftgate.workloads.source import WINDOWS


def measure(job: Job, reply: Callable[[list[int], int], str] | None = None) -> None:
    log, (encoder, context) = read_workload(job), local_encoder(job)
    # Up to 256 positions of the context are kept for the output.
    room = Room(prompt=context and max(context // 2, context - 256), request=context)
    Freezer(job, encoder, room, reply).freeze(log)


def derive(evidence: Evidence) -> Findings:
    prompts, tallies = evidence.frame("prompts"), evidence.rows("tally", Tally)
    kept, overlong = prompts[~prompts["overlong"]], int(prompts["overlong"].sum())
    counts = {split: int((kept["split"] == split).sum()) for split in ("train", "tune", "test")}
    strata = kept[kept["split"] == "test"].groupby("stratum")["document"].nunique()

    def tally(kind: str) -> Counter[str]:
        return Counter({one.name: one.count for one in tallies if one.kind == kind})

    is_own = "prompts" in evidence.ingredients.inputs
    requests = {one.stratum: one.requests for one in evidence.rows("mix", StratumShare)}
    read, skipped = tally("read").total(), tally("skipped").total() + overlong
    summary = {
        "prompts": counts,
        "test_documents": {str(stratum): int(count) for stratum, count in strata.items()},
        "skipped_overlong": overlong,
        "ordered_prompts_sha256": evidence.rows("fingerprint", Fingerprint)[0].sha256,
        "records": {"read": read, "skipped": skipped, "used": len(kept)},
        "skipped": dict(tally("skipped")),
        "first_skipped": {one.name: one.first for one in tallies if one.kind == "skipped"},
        "ignored": dict(tally("ignored")),
        "own_settings": dict(tally("own")),
        "rendered": tally("rendered").total(),
        "lost_tools": tally("lost tools").total(),
        "commonest_share": tally("commonest").total() / (read - tally("skipped").total() or 1),
        "untimed_turns": tally("later turns").total(),
        "read_as_windows_1252": WINDOWS in tally("read"),
        "shares": {name: n / sum(requests.values()) for name, n in requests.items() if is_own},
        "shared_tokens": float(kept["shared_tokens"].mean()),
        "shared_share": float(kept["shared_tokens"].sum() / kept["prompt_tokens"].sum()),
    }
    reason = ", ".join(f"{count} {split}" for split, count in counts.items())
    reason += f" prompts in {kept['stratum'].nunique()} strata"
    if is_own:
        reason = f"{read} records read, {skipped} skipped, {len(kept)} used: {reason}"
    if overlong:
        reason += f"; {overlong} over-long skipped"
    if summary["read_as_windows_1252"]:
        reason += "; read as Windows-1252, unless you set workload.encoding"
    return Findings("passed", reason, summary)
