"""Freeze the prompts: read, split by document, and encode once."""

from collections import Counter

from draftgate.evidence.job import Job
from draftgate.evidence.view import Evidence, Findings
from draftgate.study.freezing import Freezer, Reply, Room, local_encoder
from draftgate.study.frozen_rows import Fingerprint, StratumShare, Tally
from draftgate.study.intake import read_workload
from draftgate.study.records import RecordCounts, Workload
from draftgate.workloads.chats import REJECTED
from draftgate.workloads.source import WINDOWS
from draftgate.workloads.split import is_common


def measure(job: Job, reply: Reply | None = None) -> None:
    (log, bounds), (encoder, context) = read_workload(job), local_encoder(job)
    # Up to 256 positions of the context are kept for the output.
    room = Room(prompt=context and max(context // 2, context - 256), request=context)
    (freezer := Freezer(job, encoder, room, reply)).freeze(log, bounds)
    freezer.aliases.write(job)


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
    shares = {name: own / sum(requests.values()) for name, own in requests.items()}
    # The verdict is silent on a stratum without test prompts. Those that were drawn and could not
    # be used stand for as large a part of their stratum.
    drawn = prompts[prompts["split"] == "test"].groupby("stratum")["overlong"]
    tried = drawn.size() + [tally("rejected")[name] for name in drawn.size().index]
    fitting = (drawn.size() - drawn.sum()) / tried
    blank, unmet = tally("blank").total(), tally("unhonoured")
    lost = tally("skipped").total() - tally("skipped")[REJECTED] - blank + unmet.total()
    lost += (incomplete := tally("incomplete").total())
    covered = (1 - lost / (read - blank)) * fitting.mul(fitting.index.map(shares)).sum()
    summary = Workload(
        prompts=counts,
        test_documents={
            str(name): 1 if is_common(str(name)) else int(count) for name, count in strata.items()
        },
        skipped_overlong=overlong,
        ordered_prompts_sha256=evidence.rows("fingerprint", Fingerprint)[0].sha256,
        records=RecordCounts(read=read, skipped=skipped, used=len(kept)),
        skipped=tally("skipped"),
        first_skipped={one.name: one.first for one in tallies if one.kind == "skipped"},
        ignored=tally("ignored"),
        own_settings=tally("own"),
        rendered=tally("rendered").total(),
        lost_tools=tally("lost tools").total(),
        commonest_share=max((shares[name] for name in shares if is_common(name)), default=0),
        untimed_turns=tally("later turns").total(),
        read_as_windows_1252=WINDOWS in tally("read"),
        shares=shares if is_own else {},
        shared_tokens=kept["shared_tokens"].mean(),
        shared_share=kept["shared_tokens"].sum() / kept["prompt_tokens"].sum(),
        covered=round(max(0.0, covered), 6),
        unhonoured=unmet,
        routes=tally("route"),
        features=tally("feature"),
        renamed=tally("renamed"),
        incomplete=incomplete,
        sources=tally("source"),
        translated=tally("translated"),
        arrivals=tally("arrivals").total(),
        files=tally("files").total() or 1,
        sampled=tally("sampled").total() or None,
    )
    reason = ", ".join(f"{count} {split}" for split, count in counts.items())
    strata = kept["stratum"].nunique()
    reason += f" prompts in {strata} {'stratum' if strata == 1 else 'strata'}"
    if is_own:
        reason = f"{read} records read, {skipped} skipped, {len(kept)} used: {reason}"
    if overlong:
        reason += f"; {overlong} over-long skipped"
    if summary.read_as_windows_1252:
        reason += "; read as Windows-1252, unless you set workload.encoding"
    return Findings("passed", reason, summary)
