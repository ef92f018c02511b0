"""Share out `study.minutes`, from a short probe of the ordinary server."""

import math
import time
from dataclasses import dataclass, replace
from statistics import fmean

from draftgate.backends.servers.answers import CANCELLED, Answer
from draftgate.backends.servers.server import RequestOptions
from draftgate.errors import ConfigError
from draftgate.evidence.job import Job
from draftgate.host.progress import duration
from draftgate.settings.server import ORDINARY
from draftgate.study.clock import CLOSING_S, seconds_left, seconds_spent
from draftgate.study.load import RESERVED, least_pairs
from draftgate.study.prompts import Encoded, prompts_of, spread
from draftgate.study.sample import FIRST_LOOK
from draftgate.subjects.server.fleet import Fleet
from draftgate.subjects.server.records import GateJob, Pace, SearchSettings
from draftgate.subjects.server.search.track import LEAST_RECORDED

_PROBE_S, _PROBE_REQUESTS = 20.0, 6
_UNHEARD = 4  # An answer on which we hang up is taken to be so many times as long.
_SEARCH_SHARE = 0.4  # Of the time that is spare. The rest is for the timing, and then the load.
_MARGIN = 1.25  # Of the figure that is advised, over the least.


def probe(job: Job, fleet: Fleet, prompts: list[Encoded]) -> Pace:
    """We hang up on a long answer. These are the requests that later warm each server."""
    asked, server, answers = job.settings(GateJob), fleet.ordinary(), list[Answer]()
    options, until = RequestOptions(stream=True, cached=server.settings.reuse), math.inf
    lengths: list[int] = []
    for prompt in spread(prompts, _PROBE_REQUESTS):
        if len(answers) > 1 and time.monotonic() > until:
            break
        until = min(until, time.monotonic() + _PROBE_S)
        last = max(until, time.monotonic() + _PROBE_S / 2)
        query = prompt.query(asked.decoding, asked.seed)
        answer = server.exchange(query, options, lambda _, last=last: time.monotonic() < last)  # type: ignore[misc]
        if count := len(answer.tokens):
            answers.append(answer)
            cut = answer.stop_reason == CANCELLED
            lengths.append(min(query.max_new_tokens, _UNHEARD * count) if cut else count)
    if not answers:
        return Pace(fleet.start_s, 0, 0, 0, 0)
    prefills_s = [(one.seen.prompt_ms or one.prefill_ms) / 1e3 for one in answers]
    decode_s = sum(one.total_ms for one in answers) / 1e3 - sum(prefills_s)
    step_s, tokens = max(0.0, decode_s) / sum(len(one.tokens) for one in answers), fmean(lengths)
    return Pace(fleet.start_s, prefills_s[0], fmean(prefills_s[1:] or prefills_s), step_s, tokens)


@dataclass(frozen=True, slots=True)
class Shares:
    """In seconds."""

    spent: float
    gate: float
    search: float  # Or the sweep of named arms.
    timing: float
    load: float

    @property
    def total(self) -> float:
        return self.spent + self.gate + self.search + self.timing + self.load + CLOSING_S


def least_shares(job: Job, fleet: Fleet, pace: Pace, cases: int, spent_s: float) -> Shares:
    """The gate is never cut down, and nor is the timing's first look."""
    gate, search = job.settings(GateJob).gate, job.settings(SearchSettings)
    arms = len(fleet.endpoints) - 1 + (1 if search.searches else len(search.draft_models))
    warm, test = job.config["server"]["warm_requests"], len(prompts_of(job, "test"))
    decode_s, short_s = (pace.step_s * most for most in (pace.tokens, gate.max_new_tokens))
    sampled = any(
        one.query(job.settings(GateJob).decoding).sampling.temperature
        for one in prompts_of(job, "test")
    )
    answers_s = (
        cases * (pace.prefill_s + 4 * decode_s) + (12 + 0.8 * gate.draws * sampled) * short_s
    )
    answers_s += 4 * pace.cold_s
    choosing_s = 0.0
    if search.searches:
        entrants = 4 + 2 * len(search.draft_models)
        choosing_s = entrants * pace.paired_s(LEAST_RECORDED // 2, 1, 0)
    elif arms > 1:
        choosing_s = (1 + arms) / 2 * pace.paired_s(len(prompts_of(job, "tune")), 2, warm)
    load = least_pairs(job)
    return Shares(
        spent=seconds_spent(job) + spent_s,
        gate=arms * (pace.start_s + 1.3 * answers_s) + 1.7 * answers_s,
        search=choosing_s,
        timing=pace.paired_s(min(FIRST_LOOK, test), 2 if fleet.together else 4, warm),
        load=pace.paired_s(load, 2, warm, loaded=True) if load else 0.0,
    )


def announce(job: Job, least: Shares, pace: Pace) -> None:
    """A study that cannot keep to the minutes that the user gave ends here."""
    study, searches = job.config["study"], job.settings(SearchSettings).searches
    job.say(
        f"finds that the {ORDINARY} server starts in {pace.start_s:.1f} s, and takes about "
        f"{pace.request_s:.1f} s a request"
    )
    if not (minutes := study["minutes"]):
        job.say(f"expects the study to take at least {duration(least.total)}")
        return
    if (spare_s := 60 * minutes - least.total) < 0:
        short = (
            f"study.minutes={minutes:g} is too short for this server; "
            f"study.minutes={math.ceil(_MARGIN * least.total / 60)} would do"
        )
        if study["minutes_given"]:
            raise ConfigError(short)
        job.say(f"{short}. It goes on with the least that gives a verdict")
    more_s = _SEARCH_SHARE * max(0.0, spare_s) * searches
    later_s = least.timing + least.load + max(0.0, spare_s) - more_s
    load_s = max(
        least.load,
        RESERVED * later_s if least.load and job.config["decision"]["load_requests"] else 0,
    )
    load_s = min(load_s, later_s - least.timing)
    plan = replace(least, search=least.search + more_s, timing=later_s - load_s, load=load_s)
    steps = {
        "gate": plan.gate,
        "search" if searches else "sweep": plan.search,
        "timing": plan.timing,
        "load": plan.load,
        "reading and report": plan.spent + CLOSING_S,
    }
    shares = ", ".join(f"{name} {duration(own)}" for name, own in steps.items() if own)
    job.say(f"plans for {duration(plan.total)}: {shares}. A step that settles sooner ends sooner")


def search_seconds(job: Job, least: Shares, spent_s: float, request_s: float = 0.0) -> float:
    """The ordinary server's part of the gate took `spent_s`, which shows what an arm's will.

    `request_s` is the mean of more requests than the probe sent, which may have missed long ones.
    """
    (pace,) = job.rows("pace", Pace)
    slower = max(1.0, request_s / pace.request_s) if pace.request_s else 1.0
    later_s = 0.75 * spent_s + slower * (least.timing + least.load)
    spare_s = seconds_left(job) - spent_s - later_s - least.search
    return least.search + _SEARCH_SHARE * max(0.0, spare_s)
