"""Closed loops of a few clients, against the ordinary server and the chosen arm."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

from draftgate.backends.servers.server import Answer
from draftgate.errors import ServerError
from draftgate.evidence.job import Job, Rows, Skip
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.measure.arrivals import Arrival, Mix, closed_loop
from draftgate.measure.load_replay import LoadReplay, Replay
from draftgate.measure.ruling import Finding
from draftgate.settings.decoding import DecodingSettings
from draftgate.settings.server import ORDINARY
from draftgate.stats.load_rows import Load
from draftgate.stats.runs import reused_share
from draftgate.stats.server_summary import claim
from draftgate.study.load_pairs import TABLES, Pair, replay_pair
from draftgate.study.prompts import by_document, in_mix, prompts_of, sampling_of
from draftgate.subjects.server.fleet import Fleet
from draftgate.subjects.server.gated_servers import gated_fleet


@dataclass(frozen=True, slots=True)
class Regret:
    nats: float


REGRETS = Table("regrets", Regret)


def measure(job: Job) -> None:
    if not job.setting("clients", list[int]):
        raise Skip("decision.clients asks for no load")
    names = ORDINARY, job.upstream("server_sweep").manifest.summary["arm"]
    fleet, referee = gated_fleet(job)
    sampling = sampling_of(job.setting("decoding", DecodingSettings))
    pairs = sorted(_pairs(job, fleet, names), key=lambda one: (one.repeat, one.load.level))

    def replayed(pair: Pair) -> Rows:
        regrets: list[Regret] = []

        def replay_on(on: bool, schedule: Sequence[Arrival]) -> Replay:
            server = fleet.server(names[on], (one.prompt for one in schedule))
            replay = LoadReplay(server, sampling, int(pair.load.level), 0).run(schedule)
            for row in replay.requests:  # To be turned away is a result. Any other end is a fault.
                if row.status == "failed":
                    child = server.connection.child
                    raise ServerError(row.reason.partition(": ")[2], child.tail() if child else "")
            return replay

        def check(asked: Arrival, index: int, replays: dict[bool, Replay]) -> Finding:
            off, on = (cast(Answer, replays[side].results[index]).seen for side in (False, True))
            ruling = referee.judge_stream(
                asked.query(sampling), on, off, lambda: fleet.server(names[1])
            )
            regrets.extend(
                Regret(one.margin) for one in ruling.divergences if one.margin is not None
            )
            return ruling.finding()

        if any(fleet.senders(names, one.prompt) for one in pair.schedule):
            return {}
        return {
            **replay_pair(pair, replay_on, check, watched=fleet.all_ours(names)),
            REGRETS: regrets,
        }

    with fleet:
        job.in_shards([*TABLES, REGRETS], pairs, replayed)


def _pairs(job: Job, fleet: Fleet, names: Sequence[str]) -> Iterator[Pair]:
    """Two waves of requests a schedule. A server that may remember is sent no prompt twice."""
    pool, once = prompts_of(job, "test"), any(fleet.endpoints[name].remembers for name in names)
    if fleet.never_forgets(names):
        asked = (
            job.upstream("server_gate").frame("checks"),
            job.upstream("server_timing").frame("requests"),
        )
        sent = {prompt_id for frame in asked for prompt_id in frame["prompt_id"]}
        everything = prompts_of(job, "test", "train")
        known = [one.tokens for one in everything if one.prompt_id in sent]
        pool = [one for one in everything if one.tokens not in known]
    pool = in_mix(job, fleet.unrepeated(names, pool))
    decoding = job.setting("decoding", DecodingSettings)
    schedules = job.setting("schedules", int)
    for at, clients in enumerate(job.setting("clients", list[int])):
        most = min(schedules, len(pool) // clients) if once else schedules
        for repeat, group in enumerate(by_document(pool, most) if most else []):
            if not (count := clients * (min(2, len(group) // clients) if once else 2)):
                continue
            mix = Mix.of(group, decoding, [decoding.max_new_tokens])
            seed = random.Random(f"{job.setting('seed', int)} {repeat}").getrandbits(63)
            schedule = closed_loop(mix, count, clients, seed)
            yield Pair(Load("closed_loop", clients), repeat, repeat, repeat + at, schedule)
            if fleet.never_forgets(names):
                used = {one.prompt_id for one in schedule}
                pool = [one for one in pool if one.prompt_id not in used]


def derive(evidence: Evidence) -> Findings:
    if (served := evidence.frame("served")).empty:
        return Findings(
            "skipped",
            "a server may remember its requests, and too few prompts are left that it has not "
            "seen; raise workload.train_documents, or set its `remembers` to false",
        )
    limit = evidence.upstream("server_gate").manifest.summary["limit"]
    own = served.loc[served["speculation"], "identity"]
    said = claim(own, evidence.frame("regrets")["nats"].max(), limit)
    if (own == "mismatch").any():
        return Findings("failed", f"under load, {said}; see mismatches.parquet")
    summary = {"claim": said, "outputs": dict(Counter(own)), "reused_share": reused_share(served)}
    return Findings("passed", said, summary)
