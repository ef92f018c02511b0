"""Time the chosen arm on the test split, until every verdict is settled or the budget ends."""

import itertools
from collections import Counter

import pandas as pd

from draftgate.evidence.job import Job
from draftgate.evidence.view import Evidence, Findings
from draftgate.stats.runs import traits
from draftgate.stats.server_summary import claim
from draftgate.study.prompts import Encoded, document_ranks, prompts_of
from draftgate.subjects.server.server_looks import ServerLooks
from draftgate.subjects.server.timed_servers import ServerTimer


def measure(job: Job) -> None:
    arm = job.upstream("server_sweep").manifest.summary["arm"]
    looks, test = ServerLooks(job, arm), prompts_of(job, "test")
    ranks, budget_ms = document_ranks(test), 60e3 * job.setting("max_minutes", float)
    test.sort(key=lambda prompt: ranks[prompt.prompt_id])
    parts = [
        [prompt for prompt in test if start <= ranks[prompt.prompt_id] < end]
        for start, end in itertools.pairwise([0, *looks.ranks])
    ]
    settled, looked_at = False, {0}

    def wanted(prompt: Encoded, so_far: pd.DataFrame) -> bool:
        nonlocal settled
        if (so_far["identity"] == "mismatch").any():
            return False
        if prompt in parts[0]:
            return True
        if (
            not settled
            and (part := next(at for at, one in enumerate(parts) if prompt in one)) not in looked_at
        ):
            looked_at.add(part)
            settled = all(row.ended == "settled" for row in looks.verdicts(so_far))
        further = so_far[so_far["prompt_id"].map(ranks) >= looks.ranks[0]]
        return not settled and further["total_ms"].sum() < budget_ms

    ServerTimer(job, [arm]).run(parts, wanted)


def derive(evidence: Evidence) -> Findings:
    arm, requests = (
        evidence.upstream("server_sweep").manifest.summary["arm"],
        evidence.frame("requests"),
    )
    if len(wrong := requests[requests["identity"] == "mismatch"]):
        first = wrong.iloc[0]
        return Findings(
            "failed", f"{first['arm']} has a fault on {first['prompt_id']}: {first['breach']}"
        )
    own = requests[requests["arm"] == arm]
    limit = evidence.upstream("server_gate").manifest.summary["limit"]
    said = claim(own["identity"], own["largest_regret"].max(), limit)
    retried = int((own["condition"] == "retried").sum())
    outputs = dict(Counter(own["identity"]))
    summary = {"claim": said, "retried": retried, "outputs": outputs}
    return Findings("passed", said, summary | traits(requests))
