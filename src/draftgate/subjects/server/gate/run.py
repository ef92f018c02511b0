"""Run the server gate: the ordinary server's answers and noise, and then each server's trial."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from draftgate.backends.protocol import Query
from draftgate.backends.servers.answers import Progress
from draftgate.backends.servers.replies import Completion
from draftgate.backends.servers.server import RequestOptions, Server
from draftgate.errors import ConfigError, ServerError
from draftgate.evidence.job import Job, Rows, Shards
from draftgate.evidence.public import is_output_public, printable_line
from draftgate.host.progress import track
from draftgate.measure.ruling import REFUSED
from draftgate.settings.decoding import DecodingSettings
from draftgate.settings.server import ORDINARY
from draftgate.stats.compared import Allowance
from draftgate.stats.regret import server_limit
from draftgate.study import client_checks
from draftgate.study.prompts import Encoded, prompts_of, spread
from draftgate.study.timed_rows import Tokens
from draftgate.subjects.server.audit.client import LONGEST_DRAFT
from draftgate.subjects.server.audit.parting import is_penalised
from draftgate.subjects.server.audit.referee import Referee
from draftgate.subjects.server.fleet import Fleet
from draftgate.subjects.server.gate import cases, memory, plan, records, reference, trial
from draftgate.subjects.server.gate.cases import BUILT_IN, DRAWN, ECHOED, Case
from draftgate.subjects.server.gate.entrants import named_arms, next_finalists
from draftgate.subjects.server.gate.verdict import own_rounding, why_no_reference
from draftgate.subjects.server.records import GateJob, OnServers, Pace, Reference, SearchSettings
from draftgate.subjects.server.search import records as searched
from draftgate.subjects.server.search.race import Race
from draftgate.subjects.server.showing import show_differences
from draftgate.subjects.server.workload import PROBES

# Tokens of a prompt of ids. The noise takes a whole prefill for each sample, so of all but one
# prompt only the end is sent. Logged requests are sent whole.
_LONG_PROMPT, _PROMPT_END = 2048, 96
_REFERENCE = [records.NOISE, records.SETUP, records.CASES]
_TRIAL = [*trial.TABLES, records.LEFT_OUT, records.FOUND, memory.REPEATED]


class ServerGate:
    def __init__(self, job: Job) -> None:
        self._job, self._fleet = job, Fleet(job)
        self._asked = asked = job.settings(GateJob)
        self._settings, self._search = asked.gate, job.settings(SearchSettings)
        # From the train split if there is one, so that no server sees a prompt before its timing.
        self._unseen = prompts_of(job, "train") or prompts_of(job, "tune")
        self._began = time.monotonic()

    def run(self) -> None:
        job, settings, scored = self._job, self._settings, dict[str, Completion]()
        with self._fleet as fleet:
            least = self._plan()
            # The limit is fixed here, before any arm has answered.
            job.in_shards(_REFERENCE, [ORDINARY], lambda _: self._reference())
            (setup,) = job.rows("setup", records.Setup)
            fleet.together, known = setup.together, Reference.model_validate_json(setup.reference)
            with job.shards(_TRIAL) as shards:
                if setup.accepted and known.limit <= settings.ceiling:
                    itself = Referee(fleet.ordinary, known, Allowance(0, 0, 0), scored)
                    shards.add(partial(self._trial, ORDINARY, itself, 0))
                checks, compared = (
                    shards.so_far(table).to_pandas()
                    for table in (records.CHECKS, client_checks.COMPARED)
                )
                known, allowance = own_rounding(job, compared)
                referee = Referee(fleet.ordinary, known, allowance, scored)
                if not why_no_reference(job, checks, compared):
                    for arm in self._arms(shards, setup, least):
                        shards.add(partial(self._trial, arm, referee, known.alternatives))
        show_differences(job, fleet.endpoints)

    @property
    def _spent_s(self) -> float:
        return time.monotonic() - self._began + sum(one.seconds for one in self._job.earlier_shards)

    def _plan(self) -> plan.Shares:
        job, fleet = self._job, self._fleet
        with job.shards([records.PACE]) as shards:
            probed = [] if self._asked.brief else self._unseen
            shards.add(lambda: {records.PACE: [plan.probe(job, fleet, probed)]})
        (pace,) = job.rows(records.PACE.name, Pace)
        fleet.together = self._room() >= self._arms_at_once
        least = plan.least_shares(job, fleet, pace, len(self._named()), self._spent_s)
        if not self._asked.brief:
            plan.announce(job, least, pace)
        return least

    @property
    def _arms_at_once(self) -> int:
        ours = sum(not one.url for name, one in self._fleet.endpoints.items() if name != ORDINARY)
        return 1 if self._search.searches else ours + len(self._search.draft_models)

    def _room(self) -> int:
        if (together := self._asked.together) is False:
            return -1
        self._fleet.ordinary()
        return max(self._fleet.room(), self._arms_at_once if together else 0)

    def _arms(self, shards: Shards, setup: records.Setup, least: plan.Shares) -> Iterable[str]:
        job, fleet = self._job, self._fleet
        if not self._search.searches:
            return track(named_arms(job, fleet, shards), job.ingredients.job)
        seconds = partial(plan.search_seconds, job, least, self._spent_s)
        lanes = setup.room if setup.together else 0
        with job.shards(searched.TABLES) as race:
            race.add(lambda: Race(job, fleet, lanes, seconds).run())
        return next_finalists(job, fleet, shards)

    def _reference(self) -> Rows:
        fleet, settings, ordinary = self._fleet, self._settings, self._fleet.ordinary()
        named, budget = self._named(), settings.max_new_tokens
        requests = {one.prompt_id: one.query.request for one in named if one.query.request}
        self._job.say(f"asks the ordinary server {len(named)} of the requests, in several ways")
        top = reference.alternatives(ordinary)
        # The longest prompt, since other kernels may serve a long context, and usual requests.
        probed = {case.prompt_id for case in [named[0], *named[::-1]][: settings.prompts]}
        twins = {
            prompt_id: request.twin().with_budget(min(budget, request.budget or budget))
            for prompt_id, request in requests.items()
            if top and prompt_id in probed
        }
        twins |= {BUILT_IN: cases.LONG.with_budget(budget)} if top else {}
        pairs = reference.scored_twice(ordinary, [*twins.values()], top)
        noises = [*reference.noise_between([*twins], pairs, settings.noise_samples)]
        scores = [[*piece.rivals.values()] for first, _ in pairs for piece in first.pieces]

        logged = [*cases.logged_cases(ordinary, named, brief=self._asked.brief)]
        refused = {one.prompt_id: one.expected for one in logged if _is_refused(one)}
        for prompt_id, seen in refused.items():
            words = seen.completion.words if seen and seen.completion else ""
            why = "" if is_output_public() else f": {words}"
            self._job.say(f"the ordinary server refuses {prompt_id}{why}")
        self._job.say("draws the ordinary server's samples, and measures its noise")
        taken = [case for case in named if case.prompt_id not in refused]
        drawn = cases.draws(taken, settings.draws, budget, self._asked.seed)
        logged += cases.answered([*drawn], ordinary, top)
        if ordinary.SHOWS_IDS:
            outputs, of_ids = self._of_ids(ordinary)
            noises += reference.noise_of_prefill(ordinary, outputs, settings.noise_samples)
            scores += [[*row.values()] for *_, seen in outputs for row in seen.scores]
        else:
            of_ids = [*cases.edge_cases(ordinary, _echoed, budget)]

        nats = [one.nats for one in noises]
        limit = server_limit(nats, settings.noise_multiple, settings.floor, settings.ceiling)
        known = Reference(
            limit=limit,
            floor=settings.floor,
            alternatives=top,
            continues_with=reference.continuing_fields(ordinary, top) if top else None,
            keeps=[
                *reference.kept_promises(ordinary, [ECHOED.with_budget(budget), *requests.values()])
            ],
            context=fleet.row(ORDINARY).context,
            penalised=any(
                is_penalised(twin, first, limit)
                for twin, (first, _) in zip(twins.values(), pairs, strict=True)
                if not twin.features
            ),
        )
        room = self._room()
        setup = records.Setup(
            together=room >= self._arms_at_once,
            room=room,
            shows_ids=ordinary.SHOWS_IDS,
            server=ordinary.NAME,
            reference=known.model_dump_json(),
            expected_rate=reference.expected_rate(scores, nats, settings.floor),
            accepted=len({case.prompt_id for case in logged if not _is_refused(case)} - {BUILT_IN}),
        )
        kept = (case for case in (*logged, *of_ids) if not _is_refused(case))
        return {
            records.CASES: [records.Kept(trial.CASE.dump_json(case).decode()) for case in kept],
            records.NOISE: noises,
            records.SETUP: [setup],
        }

    def _named(self) -> list[Case]:
        """The log's extremes and features, and then usual requests of each stratum."""
        workload, asked = self._job.upstream("workload"), self._asked
        probes = workload.rows(PROBES.name, Encoded)
        named = [*zip(workload.frame(PROBES.name)["case"], probes, strict=True)]
        if asked.brief:
            named = [*_one_of_each_feature(named, asked.decoding)]
            probes = [prompt for _, prompt in named]
        ids, strata = ({getattr(one, name) for one in probes} for name in ("prompt_id", "stratum"))
        others = sorted(
            (one for one in self._unseen if one.prompt_id not in ids),
            key=lambda one: one.stratum in strata,
        )
        least = 0 if asked.brief else asked.gate.prompts // 2
        count = max(least, 2 * asked.gate.prompts - len(named))
        named += [("a usual request", prompt) for prompt in spread(others, count)]
        return [
            Case(
                name, prompt.prompt_id, replace(prompt.query(asked.decoding, asked.seed), prompt=[])
            )
            for name, prompt in named
        ]

    def _of_ids(self, ordinary: Server) -> tuple[list[tuple[str, Query, Progress]], list[Case]]:
        """Outputs with their scores, and the cases in which every token is audited."""
        workload, budget = self._job.upstream("workload"), self._settings.max_new_tokens
        echo = workload.rows("built_in", Tokens)[0].tokens
        if "target" in workload.manifest.inputs and not cases.shares_ids(ordinary, echo):
            raise ConfigError(
                "server.local_tokenizer: target.model's tokenizer is not the server's"
            )
        context = self._fleet.row(ORDINARY).context
        room = min(_LONG_PROMPT, context - budget - LONGEST_DRAFT) if context else _LONG_PROMPT
        prompts = spread(
            [one for one in self._unseen if len(one.tokens) <= room], self._settings.prompts
        )
        uncut = [] if self._asked.brief else prompts[-1:]
        queries = {
            one.prompt_id: Query(one.tokens if one in uncut else _end_of(one.tokens), budget)
            for one in prompts
        }
        outputs = [
            (prompt_id, query, ordinary.exchange(query, RequestOptions(scored=True)).seen)
            for prompt_id, query in (queries or {BUILT_IN: Query(echo, budget)}).items()
        ]
        whole = [Case("whole output", name, query, expected=seen) for name, query, seen in outputs]
        edges = [
            *cases.edge_cases(ordinary, lambda most, stop: Query(echo, most, stop=stop), budget)
        ]
        short = cases.answered(
            [Case("shortest prompt", BUILT_IN, Query(echo[:1], budget))], ordinary
        )
        later = replace(whole[0], name="after other requests")
        loaded = [
            replace(case, name=cases.CONCURRENT, loaded=True) for case in (*short, *whole[:2])
        ]
        return outputs[:-1] or outputs, [*whole, *edges, *short, later, *loaded]

    def _trial(self, name: str, referee: Referee, alternatives: int) -> Rows:
        job, fleet = self._job, self._fleet
        is_found = name not in job.settings(OnServers).servers
        try:
            fleet.server(name)
        except ServerError as error:  # This build may not have that preset's method.
            if name not in self._asked.presets and not is_found:
                raise
            job.say(f"leaves out {name}: {printable_line(error)}")
            return {records.LEFT_OUT: [records.LeftOut(name, error.cause)]}
        rows = trial.of_arm(job, fleet, name, trial.kept_cases(job), referee, alternatives)
        if name != ORDINARY and fleet.endpoints[name].url and fleet.endpoints[name].remembers:
            rows[memory.REPEATED] = [memory.repeated(name, fleet.server(name))]
        found = records.Found(name, fleet.endpoints[name].model_dump_json())
        return rows | {records.FOUND: [found] if is_found else []}


def _one_of_each_feature(
    named: Sequence[tuple[str, Encoded]], decoding: DecodingSettings
) -> Iterator[tuple[str, Encoded]]:
    """As few as have them all, and short ones. One that samples gives the draws their settings."""

    def traits(prompt: Encoded) -> set[str]:
        request = prompt.query(decoding).request
        return {*request.features, *([] if request.is_greedy else [DRAWN])} if request else set()

    lacking = {trait for _, prompt in named for trait in traits(prompt)}
    while lacking:
        best = max(named, key=lambda pair: (len(traits(pair[1]) & lacking), -len(pair[1].tokens)))
        lacking -= traits(best[1])
        yield best


def _end_of(tokens: list[int]) -> list[int]:
    """With the first, which a model may need as its BOS."""
    return tokens[:1] + tokens[1:][-_PROMPT_END:]


def _echoed(budget: int, stop: tuple[str, ...]) -> Query:
    return Query.of(ECHOED.with_budget(budget).with_stops([*stop] or None))


def _is_refused(case: Case) -> bool:
    return case.expected is not None and case.expected.reason == REFUSED
