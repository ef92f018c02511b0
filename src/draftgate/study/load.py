"""Does the gain outlast a few clients? On a server also the log's arrivals, and its capacity."""

from collections.abc import Collection, Iterator, Sequence

from draftgate.evidence.job import Job, Skip
from draftgate.evidence.view import Evidence, Findings
from draftgate.measure.arrivals import closed_loop
from draftgate.settings.server import ORDINARY
from draftgate.stats.load_rows import Load
from draftgate.study.clock import seconds_left
from draftgate.study.load_pairs import Pair, SoFar, replay_pairs, replayed_findings, schedule_seed
from draftgate.study.load_plan import LEAST_IN_A_SCHEDULE, LEAST_STRETCHES, LoadPlan, has_arrivals
from draftgate.study.prompts import by_document, in_mix, mix_of
from draftgate.study.records import LoadJob, Requests, Workload
from draftgate.study.subject import Memory, Subject, choice_of, open_subject
from draftgate.study.timer import unrepeated

_WAVES = 2  # Requests a client. A last wave that was not full would run at a lighter load.
_LEAST_SCHEDULES = 2
RESERVED = 0.4  # Of the time that is left when the timing starts.


def least_pairs(job: Job) -> int:
    """The requests that each side gets, however little time is left."""
    asked = job.config["decision"]
    if not (asked["clients"] and asked["load_requests"]):
        return _LEAST_SCHEDULES * (asked["clients"] or 0)
    timed = has_arrivals(job.summary_of(Workload), asked["replicas"])
    schedules = timed * (1 + LEAST_STRETCHES) + (any(asked["slo"].values()) or not timed)
    return int(
        (1 if timed else _LEAST_SCHEDULES) * asked["clients"] + schedules * LEAST_IN_A_SCHEDULE
    )


def reserved_s(subject: Subject) -> float:
    """What an unsettled timing leaves for this job."""
    job, least = subject.job, least_pairs(subject.job)
    wanted = least + job.config["decision"]["load_requests"] if least else 0
    ample_s = min(subject.expected_s(wanted, loaded=True), RESERVED * seconds_left(job))
    return max(subject.expected_s(least, loaded=True), ample_s)


def measure(job: Job) -> None:
    if not (asked := job.settings(LoadJob)).clients:
        raise Skip("decision.clients asks for no load")
    with open_subject(job) as subject:
        arms = [ORDINARY, arm := choice_of(job).arm]
        subject.warming_clients = asked.clients[0]
        if asked.load_requests:
            so_far = SoFar()
            plan = LoadPlan(subject, arms, so_far)
            replay_pairs(subject, arm, _planned(subject, arms, plan), so_far)
        else:
            replay_pairs(subject, arm, _closed_loops(subject, arms, seconds_left(job)))


def _planned(subject: Subject, arms: Sequence[str], plan: LoadPlan) -> Iterator[Pair]:
    yield from plan.of_the_log(share=0.45)
    closed = _closed_loops(subject, arms, 0.25 * plan.seconds_left, plan.used)
    plan.take_out(closed)
    yield from closed
    yield from plan.until_saturated(share=0.4 if subject.job.settings(LoadJob).slo else 0.6)
    yield from plan.at_random()


def _closed_loops(
    subject: Subject, arms: Sequence[str], seconds: float, used: Collection[str] = ()
) -> list[Pair]:
    """Each repeat visits every load, so that a drift of the machine is not read as one of load."""
    pairs = _pairs(subject, arms, seconds, used)
    return sorted(pairs, key=lambda pair: (pair.repeat, pair.load.level))


def _affordable(subject: Subject, seconds: float, least: int) -> tuple[list[int], int, int]:
    """The loads, schedules and waves that fit. The first load always stays."""
    job, asked = subject.job, subject.job.settings(LoadJob)
    first, fewest = asked.clients[:1], min(asked.schedules, least)
    sizes = [
        (loads, asked.schedules, waves) for loads in (asked.clients, first) for waves in (_WAVES, 1)
    ]
    sizes += [(first, count, 1) for count in range(asked.schedules - 1, fewest, -1)]
    fitting = (
        (loads, schedules, waves)
        for loads, schedules, waves in sizes
        if subject.expected_s(sum(loads) * schedules * waves, loaded=True) <= seconds
    )
    loads, schedules, waves = size = next(fitting, (first, fewest, 1))
    if size != sizes[0]:
        job.say(
            f"has time for {schedules} schedule(s) of {waves} request(s) a client, with "
            f"{' and '.join(map(str, loads))} clients; raise study.minutes for more"
        )
    return size


def _pairs(
    subject: Subject, arms: Sequence[str], seconds: float, used: Collection[str]
) -> Iterator[Pair]:
    """Arms that may remember are sent no prompt twice."""
    job, memory = subject.job, subject.memory(arms)
    asked, once = job.settings(Requests), memory is not Memory.NONE
    loads, schedules, waves = _affordable(subject, seconds, 1 if used else _LEAST_SCHEDULES)
    pool = in_mix(job, unrepeated(subject, arms, subject.load_prompts(arms)))
    fresh = [prompt for prompt in pool if prompt.prompt_id not in used]
    if subject.spares_starts or memory is Memory.LASTING or 2 * len(fresh) > len(pool):
        pool = fresh
    # A prompt that came at two loads would cost a restart in between.
    plenty = once and len(pool) >= 2 * waves * schedules * sum(loads)
    for at, clients in enumerate(loads):
        most = min(schedules, len(pool) // clients) if once else schedules
        for repeat, group in enumerate(by_document(pool, most) if most else []):
            if not (count := clients * (min(waves, len(group) // clients) if once else waves)):
                continue
            mix = mix_of(group, asked.decoding, [asked.decoding.max_new_tokens])
            schedule = closed_loop(mix, count, clients, schedule_seed(asked.seed, repeat))
            yield Pair(Load("closed_loop", clients), repeat, repeat, repeat + at, schedule, clients)
            if plenty or memory is Memory.LASTING or (once and subject.spares_starts):
                sent = {arrival.prompt_id for arrival in schedule}
                pool = [prompt for prompt in pool if prompt.prompt_id not in sent]


def derive(evidence: Evidence) -> Findings:
    if evidence.frame("served").empty:
        return Findings(
            "skipped",
            "a server may remember its requests, and too few prompts are left that it has not "
            "seen; raise workload.train_documents, or set its `remembers` to false",
        )
    return replayed_findings(evidence, choice_of(evidence).arm)
