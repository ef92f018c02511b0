"""Time the head beside the server's best free arm and the ordinary server, on the test split."""

from collections.abc import Sequence
from functools import partial

from draftgate.evidence.job import Job, Rows
from draftgate.host.contention import watch_contention
from draftgate.measure.arrivals import closed_loop
from draftgate.measure.timer import counterbalanced
from draftgate.pilot.limits import skip_with
from draftgate.pilot.served.arms import add_heads, fit_together
from draftgate.pilot.served.records import LOOPS, HeadGate, HeadJob, HeadSweep, Loop
from draftgate.settings.server import ORDINARY
from draftgate.study.audited import timed_findings
from draftgate.study.headroom import ALONE
from draftgate.study.prompts import in_mix, mix_of, prompts_of, sampling_of
from draftgate.study.records import Requests
from draftgate.study.sample import fair_part
from draftgate.study.timer import Visit, time_visits, unrepeated
from draftgate.study.verdicts import Decision
from draftgate.subjects.server.subject import ServerSubject

derive = timed_findings
_REPEATS, _WAVES = 4, 2  # Loops on each server, and their requests a client.


def measure(job: Job) -> None:
    skip_with(job, HeadGate.JOB)
    decision = job.summary_of(Decision)
    arms = [ORDINARY, decision.arm, job.summary_of(HeadSweep).arm]
    with ServerSubject(job) as subject:
        add_heads(job, subject.fleet)
        subject.fleet.together = fit_together(job, arms)
        test = unrepeated(subject, arms, prompts_of(job, "test"))
        blocks = subject.blocks(fair_part(job, test, job.settings(HeadJob).prompts))
        time_visits(subject, [Visit(block, [arms]) for block in blocks], None)
        clients = _clients(decision) if _leads_anywhere(job, arms[-1]) else 1
        repeats = range(_REPEATS if clients > 1 else 0)
        job.in_shards([LOOPS], repeats, partial(_loops, subject, arms, clients))


def _clients(decision: Decision) -> int:
    """As many as the log has at a time. If that is not known, those of the check under load."""
    if not (at_once := decision.headroom and decision.headroom.at_once):
        return decision.load.clients or 1
    return 1 if at_once <= ALONE else max(2, round(at_once))


def _leads_anywhere(job: Job, head: str) -> bool:
    """With one client, in some stratum. Otherwise no load could change the verdict."""
    sums = job.frame("requests").groupby(["stratum", "arm"])[["output_tokens", "total_ms"]].sum()
    rates = (sums["output_tokens"] / sums["total_ms"]).unstack()
    return bool((rates[head] > rates.drop(columns=head).min(axis=1)).any())


def _loops(subject: ServerSubject, arms: Sequence[str], clients: int, repeat: int) -> Rows:
    """One closed loop on each server."""
    job, asked = subject.job, subject.job.settings(Requests)
    pool = in_mix(job, unrepeated(subject, arms, prompts_of(job, "test") + subject.spare_prompts()))
    clients = min(clients, len(pool))
    mix = mix_of(pool, asked.decoding, [asked.decoding.max_new_tokens])
    schedule = closed_loop(mix, min(len(pool), _WAVES * clients), clients, asked.seed + repeat)
    subject.warming_clients, rows = clients, []
    for arm in counterbalanced(arms, repeat * len(arms)):
        subject.fleet.release(arm)  # So that each is warmed alike, by all the clients.
        subject.backend(arm)
        with watch_contention(subject.outside_cpu_s) as others:
            replay = subject.replay(arm, schedule, sampling_of(asked.decoding), clients, 0)
        cores = subject.spoiling_cores(arms, others)
        tokens = sum(one.tokens for one in replay.requests if one.status != "failed")
        rows.append(Loop(arm, clients, repeat, tokens, replay.wall_ms, cores))
    return {LOOPS: rows}
