"""Time the head beside the server's best free arm and the ordinary server, on the test split."""

from collections.abc import Sequence
from functools import partial

from draftgate.evidence.job import Job, Rows
from draftgate.measure.arrivals import closed_loop
from draftgate.measure.timer import counterbalanced
from draftgate.pilot.served.arms import add_heads, fit_together, skip_with
from draftgate.pilot.served.records import LOOPS, HeadGate, HeadJob, HeadSweep, Loop
from draftgate.settings.server import ORDINARY
from draftgate.study.audited import timed_findings
from draftgate.study.prompts import in_mix, mix_of, prompts_of, sampling_of, spread
from draftgate.study.records import Requests
from draftgate.study.timer import Visit, time_visits, unrepeated
from draftgate.study.verdicts import Decision
from draftgate.subjects.server.subject import ServerSubject

derive = timed_findings
_WAVES = 3  # Requests a client.


def measure(job: Job) -> None:
    skip_with(job, HeadGate.JOB)
    decision = job.summary_of(Decision)
    arms = [ORDINARY, decision.arm, job.summary_of(HeadSweep).arm]
    with ServerSubject(job) as subject:
        add_heads(job, subject.fleet)
        subject.fleet.together = fit_together(job, arms)
        test = unrepeated(subject, arms, prompts_of(job, "test"))
        blocks = subject.blocks(spread(test, job.settings(HeadJob).prompts))
        time_visits(subject, [Visit(block, [arms]) for block in blocks], None)
        room = decision.headroom
        clients = room.needs[-1].clients if room and room.at_once else 1
        repeats = [0, 1] if clients > 1 else []
        job.in_shards([LOOPS], repeats, partial(_loops, subject, arms, clients))


def _loops(subject: ServerSubject, arms: Sequence[str], clients: int, repeat: int) -> Rows:
    """One closed loop on each server, with as many clients as the log has at a time."""
    job, asked = subject.job, subject.job.settings(Requests)
    pool = in_mix(job, unrepeated(subject, arms, prompts_of(job, "test")))
    mix = mix_of(pool, asked.decoding, [asked.decoding.max_new_tokens])
    schedule = closed_loop(mix, min(len(pool), _WAVES * clients), clients, asked.seed + repeat)
    subject.warming_clients, rows = clients, []
    for arm in counterbalanced(arms, repeat * len(arms)):
        subject.fleet.release(arm)  # So that each is warmed alike, by all the clients.
        replay = subject.replay(arm, schedule, sampling_of(asked.decoding), clients, 0)
        tokens = sum(one.tokens for one in replay.requests if one.status != "failed")
        rows.append(Loop(arm, clients, repeat, tokens, replay.wall_ms))
    return {LOOPS: rows}
