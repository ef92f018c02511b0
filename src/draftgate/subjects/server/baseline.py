"""What the clients of the chosen arm saw, on the test split and under load. Nothing is timed."""

from draftgate.evidence.names import POOLED
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.stats.load_gain import limit
from draftgate.stats.load_rows import Gain, Load
from draftgate.stats.server_summary import Seen, seen
from draftgate.study.decision import SERVING, load_curve, of_the_traffic
from draftgate.study.records import DecisionJob
from draftgate.study.subject import choice_of
from draftgate.study.verdicts import Judged
from draftgate.subjects.server.records import ServerBaseline

SEEN = Table("seen", Seen)
GAINS = Table("gains", (Load, Gain))


def derive(evidence: Evidence) -> Findings:
    jobs, arm = evidence.settings(DecisionJob), choice_of(evidence).arm
    timing, curve = evidence.upstream(jobs.timed_by), [*load_curve(evidence).items()]
    judged, bursts = timing.manifest.summary_as(Judged), timing.frame("bursts")
    measured = timing.frame("requests").query("condition == 'measured'")
    parts, serving = [*measured.groupby("stratum")], judged.serving
    overall = of_the_traffic(judged.overall, judged)
    if len(serving) > 1:
        parts, serving = [*parts, (POOLED, measured)], [*serving, overall]
    clients = [
        seen(str(stratum), str(name), own, bursts)
        for stratum, part in parts
        for name, own in part.groupby("arm")
    ]
    pooled = next((one for one in reversed(clients) if one.arm == arm), None)
    summary = ServerBaseline(
        arm=arm,
        confidence=jobs.statistics.confidence,
        overall=overall,
        limit=limit(curve),
        hit_rate=pooled.hit_rate if pooled else None,
        client_overhead=pooled.client_overhead if pooled else None,
    )
    figure = (
        "no figure" if overall.speedup is None else f"{overall.speedup:.2f}x the ordinary server"
    )
    reason = f"{arm} gives {figure} on {overall.documents} documents"
    return Findings("passed", reason, summary, {SERVING: serving, SEEN: clients, GAINS: curve})
