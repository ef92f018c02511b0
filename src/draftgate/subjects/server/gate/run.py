"""Run the server gate: the ordinary server's answers and noise, and then each server's trial."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any

from draftgate.backends.protocol import Query
from draftgate.backends.servers.server import Answer, RequestOptions, Server
from draftgate.errors import ConfigError, ServerError
from draftgate.evidence.job import Job, Rows
from draftgate.evidence.tables import Table
from draftgate.settings.server import ORDINARY
from draftgate.stats.regret import noise, regret_limit
from draftgate.study.prompts import Encoded, prompts_of, sampling_of, spread
from draftgate.study.timed_rows import Tokens
from draftgate.subjects.server.fleet import Fleet
from draftgate.subjects.server.gate import records
from draftgate.subjects.server.gate.cases import ECHO, Case, answers_to, case_of, edge_cases
from draftgate.subjects.server.gate.law import Draw, draws_of, events
from draftgate.subjects.server.records import GateJob
from draftgate.subjects.server.referee import Referee

_SAME_IDS = 12
_REFERENCE = [records.NOISE, records.SETUP, records.CASES, records.DRAWS]
_TRIAL = [
    *(records.CHECKS, records.SERVERS, records.EVENTS),
    *(records.LEFT_OUT, records.OUTPUTS, records.MISMATCHES),
]


class ServerGate:
    def __init__(self, job: Job) -> None:
        self._job, self._fleet = job, Fleet(job)
        self._asked = asked = job.settings(GateJob)
        self._settings, self._sampling = asked.gate, sampling_of(asked.decoding)

    def run(self) -> None:
        job, settings = self._job, self._settings
        with self._fleet as fleet:
            job.in_shards(_REFERENCE, [ORDINARY], lambda _: self._reference())
            # The limit is fixed here, before any arm has answered.
            noises = list(job.frame("noise")["nats"])
            limit = regret_limit(noises, settings.noise_multiple, settings.floor)
            referee = Referee(fleet.ordinary, limit, shows_ids=fleet.dialect.SHOWS_IDS)
            fleet.together = job.rows("setup", records.Setup)[0].together
            names = [*fleet.endpoints] if limit <= settings.ceiling else []
            job.in_shards(_TRIAL, names, lambda name: self._trial(name, referee))

    def _reference(self) -> Rows:
        fleet, budget = self._fleet, self._settings.max_new_tokens
        # From the train split if there is one, so that no server sees a prompt before its timing.
        unseen = prompts_of(self._job, "train") or prompts_of(self._job, "tune")
        ordinary, prompts = fleet.ordinary(), spread(unseen, self._settings.prompts)
        echo, word = (one.tokens for one in self._job.upstream("workload").rows("built_in", Tokens))
        if "target" in self._job.upstream("workload").manifest.inputs:
            _check_tokenizer(ordinary, echo)
        scored, cases, answers = RequestOptions(scored=ordinary.SHOWS_IDS), [], []
        for prompt in prompts:
            answers.append(ordinary.exchange(query := Query(prompt.tokens, budget), scored))
            cases.append(case_of("whole output", prompt.prompt_id, query, answers[-1]))
        shortest = echo[:1] if ordinary.SHOWS_IDS else word
        cases += list(edge_cases(ordinary, cases, echo, shortest, budget))
        together = self._asked.together
        together = fleet.would_fit_together() if together is None else together
        return {
            records.CASES: cases,
            records.NOISE: list(self._noise(ordinary, prompts, answers)),
            records.SETUP: [records.Setup(together, ordinary.SHOWS_IDS, ordinary.NAME)],
            records.DRAWS: self._draws(ordinary, cases),
        }

    def _noise(
        self, ordinary: Server, prompts: Sequence[Encoded], answers: Sequence[Answer]
    ) -> Iterator[records.Noise]:
        """Its scores for one prefix, as it reached them step by step and in one prefill."""
        places = [
            (prompt, answer, at)
            for prompt, answer in zip(prompts, answers, strict=True)
            for at, scores in enumerate(answer.seen.scores)
            if at and scores
        ]
        count = min(self._settings.noise_samples, len(places))
        for prompt, answer, at in (
            places[(2 * n + 1) * len(places) // (2 * count)] for n in range(count)
        ):
            at_once = ordinary.scores([*prompt.tokens, *answer.tokens[:at]], cached=False)
            if (nats := noise(answer.seen.scores[at], at_once)) is not None:
                yield records.Noise(prompt.prompt_id, at, nats)

    def _draws(self, server: Server, cases: Sequence[Case]) -> list[Draw]:
        """From halfway through two outputs: the echo's, and that of the workload's first prompt."""
        if not self._sampling.temperature:
            return []
        chosen = [next(one for one in cases if one.how == "streamed"), cases[0]]
        prefixes = [
            one.prompt + one.tokens[: len(one.tokens) // 2] * server.SHOWS_IDS for one in chosen
        ]
        count, seed = self._settings.draws, self._asked.seed
        return list(draws_of(server, prefixes, self._sampling, count, seed))

    def _trial(self, name: str, referee: Referee) -> Rows:
        job, fleet, cases = self._job, self._fleet, self._job.rows("cases", Case)
        try:
            server = fleet.server(name)
        except ServerError as error:  # This build may not have that preset's method.
            if name not in self._asked.presets:
                raise
            job.say(f"leaves out the preset {name}: {error}")
            return {records.LEFT_OUT: [records.LeftOut(name, error.cause)]}
        rows: dict[Table, list[Any]] = {table: [] for table in _TRIAL}
        answers = answers_to(cases, server)
        rows[records.SERVERS].append(fleet.row(name))
        if name != ORDINARY:
            rows[records.EVENTS] += events(
                name, job.rows("draws", Draw), self._draws(server, cases)
            )
        for case, answer in answers:
            if case.how == "streamed":
                ruling = referee.judge_stream(
                    case.query, answer.seen, case.expected, lambda: fleet.server(name)
                )
            else:
                ruling = referee.judge(case.query, answer.seen, case.expected)
            asked = records.Asked(name, case.case, case.prompt_id)
            audited = records.Audited(
                identity=ruling.identity,
                tokens=len(answer.tokens),
                drafted=answer.seen.drafted,
                accepted=answer.seen.accepted,
                divergences=len(ruling.divergences),
                largest_regret=ruling.largest_regret,
                breach=ruling.breach,
            )
            texts = records.Texts(case.text, answer.seen.text)
            rows[records.CHECKS].append((asked, audited))
            rows[records.OUTPUTS].append((asked, Tokens(answer.tokens)))
            rows[records.MISMATCHES] += [(asked, one, texts) for one in ruling.divergences]
        if name != ORDINARY:
            fleet.release(name)
        return rows


def _check_tokenizer(ordinary: Server, echo: list[int]) -> None:
    """Templates may differ, but the ids of the echo's sentence must not."""
    try:
        theirs = ordinary.encode(ECHO)
    except ServerError:
        return  # It cannot encode a chat, which is a reason to use a local tokenizer.
    if SequenceMatcher(None, echo, theirs, autojunk=False).find_longest_match().size < _SAME_IDS:
        raise ConfigError("server.local_tokenizer: target.model's tokenizer is not the server's")
