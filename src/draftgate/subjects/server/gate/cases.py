"""The requests of the server gate, each with the ordinary server's first answer to it."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from typing import Literal

from draftgate.backends.protocol import Query
from draftgate.backends.servers.answers import Answer, Progress
from draftgate.backends.servers.server import RequestOptions, Server
from draftgate.errors import ServerError
from draftgate.measure.ruling import RAN_ON
from draftgate.workloads.bodies import completed
from draftgate.workloads.records import Prompt
from draftgate.workloads.requests import LoggedRequest

_SENTENCE = "The small red boat left the harbour at dawn and came back with nine barrels of salt."
_ASK = {"role": "user", "content": f"Say exactly this: {_SENTENCE}"}
# Its answer stands in the prompt, with the EOS and more text after it. So any drafter proposes
# long blocks, and these run across the budget, a stop string and the EOS.
ECHO = Prompt.of([_ASK, {"role": "assistant", "content": _SENTENCE}, _ASK])
ECHOED = completed(ECHO).twin()
# A drafter finds much to propose in its answer, and the model is seldom sure to agree.
_RETOLD = Prompt.of(
    [
        {
            "role": "user",
            "content": f"Tell this again, and change a word here and there: {_SENTENCE} The old "
            "man on the pier counted the barrels twice, wrote the number in his book, and went "
            "home to a supper of bread and fish.",
        }
    ]
)
# A server may be exact on a short context alone, and round on a long one or when requests share
# its cache. llama-server begins to at 512 tokens.
_FILLER = " ".join(f"Day {day}: {_SENTENCE}" for day in range(1, 29))
LONG = completed(
    Prompt.of([{"role": "user", "content": f"{_FILLER}\n\n{_RETOLD.messages[0]['content']}"}])
).twin()
_SAME_IDS = 12  # In a row, for two tokenizers to count as one.
BUILT_IN = "built-in"
EOS, STOP_STRING = "an EOS", "a stop string"  # These cases need an output that allows them.
CONCURRENT, DRAWN, WHOLE = "concurrent", "drawn", ", whole"
_BUDGETS, _LONG_BUDGET = (1, 2, 3, 5), 512
_OF_ENDLESS = 128  # Tokens of a whole reply whose stream had no end.
_BRIEF_BUDGET = 32
_HANG_UP_AFTER = 3  # Tokens.
_AT_ONCE = 4
_DRAWN_FROM = 3  # Of the log's requests.
_SAMPLING = ("temperature", "top_k", "top_p", "min_p")

How = Literal["whole", "streamed", "cancelled"]


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    prompt_id: str
    query: Query
    how: How = "whole"
    loaded: bool = False  # It is sent while others are.
    expected: Progress | None = None


def answered(cases: Sequence[Case], ordinary: Server, alternatives: int = 0) -> list[Case]:
    answers = answers_to(cases, ordinary, alternatives)
    return [replace(case, expected=answer.seen) for case, answer in answers]


def answers_to(
    cases: Sequence[Case], server: Server, alternatives: int = 0
) -> list[tuple[Case, Answer]]:
    """Those that come alone are first. Draws ask for so many log-probabilities."""

    def answer(case: Case) -> tuple[Case, Answer]:
        options = RequestOptions(
            stream=case.how != "whole",
            cached=server.settings.reuse and case.query.request is not None,
            alternatives=alternatives if case.name == DRAWN else 0,
        )
        heard: list[int] = []

        def on_tokens(tokens: list[int]) -> bool:
            heard.extend(tokens)
            return case.how != "cancelled" or len(heard) < _HANG_UP_AFTER

        if case.how == "cancelled" or case.loaded:  # A server's totals cannot be split among these.
            return case, server.exchange(case.query, options, on_tokens)
        return case, server.counted(case.query, options)

    alone = [answer(case) for case in cases if not case.loaded]
    with ThreadPoolExecutor(_AT_ONCE) as clients:
        return alone + list(clients.map(answer, (case for case in cases if case.loaded)))


def edge_cases(
    ordinary: Server, echo: Callable[[int, tuple[str, ...]], Query], budget: int
) -> Iterator[Case]:
    """Where drafts meet the end of an output. `echo` takes a budget and stop strings."""

    def asked(name: str, budget: int, *stop: str) -> tuple[Case, Progress]:
        (case,) = answered([Case(name, BUILT_IN, echo(budget, stop))], ordinary)
        return case, case.expected or Progress()

    repeated, said = asked("repeated text", budget)
    yield repeated
    ended, ending = (repeated, said) if said.reason == "eos" else asked(EOS, _LONG_BUDGET)
    if ending.reason == "eos":
        yield replace(ended, name=EOS)
    yield from (asked(f"budget of {size}", size)[0] for size in _BUDGETS)
    if word := re.search(r"[!-~]{2,4}", said.text[len(said.text) // 2 :]):
        yield asked(STOP_STRING, budget, word[0])[0]
    yield replace(repeated, name="streamed", how="streamed")
    yield replace(repeated, name="cancelled", how="cancelled")
    yield replace(repeated, name=CONCURRENT, loaded=True)


def logged_cases(ordinary: Server, named: Sequence[Case], *, brief: bool) -> Iterator[Case]:
    """Of each request its greedy twin: streamed, whole and under load. Then the request itself.

    Each is in the prompt cache the second time. If `brief`, there are only twins, and prose is cut.
    """
    for case in named:
        request = case.query.request
        assert request
        is_parsed = request.schema is not None or bool(request.tools)
        if brief:
            most = _BRIEF_BUDGET * (4 if is_parsed else 1)
            request = request.twin().with_budget(min(most, request.budget or most))
        twin = replace(case, query=Query.of(request.twin()), how="streamed")
        (streamed,) = answered([twin], ordinary)
        said = streamed.expected or Progress()
        yield streamed
        if not said.completion or said.completion.refusal:
            continue
        # Nobody can hang up on a whole reply, and an arm might not end where this did.
        endless = said.reason == RAN_ON
        most = _OF_ENDLESS if endless else 2 * len(said.tokens) + 64
        bounded = Query.of(request.twin().with_budget(min(most, request.budget or most)))
        if is_parsed or not brief or case is named[0]:
            yield from answered([replace(case, name=case.name + WHOLE, query=bounded)], ordinary)
        if not endless:
            yield replace(streamed, name=CONCURRENT, loaded=True)
        if request != request.twin():
            as_logged = replace(case, name=f"{case.name}, as logged", how="streamed")
            yield from answered([as_logged], ordinary)


def draws(named: Sequence[Case], count: int, budget: int, seed: int) -> Iterator[Case]:
    """Sampled outputs, each with a seed of its own. Every other one comes under load."""
    requests = {one.prompt_id: one.query.request for one in named if one.query.request}
    sampled = [pair for pair in requests.items() if not pair[1].is_greedy]
    # A grammar or a call leaves little to chance.
    sampled.sort(
        key=lambda pair: (pair[1].schema is not None or bool(pair[1].tools), len(pair[1].text))
    )
    if not sampled:
        return
    settings = {name: sampled[0][1].body.get(name) for name in _SAMPLING}
    calling = [pair for pair in sampled[_DRAWN_FROM:] if pair[1].tools][:1]
    sources = [
        *sampled[: _DRAWN_FROM - len(calling)],
        *calling,
        (BUILT_IN, completed(_RETOLD).changed(**settings)),
    ]
    for number in range(count):
        prompt_id, request = sources[number * len(sources) // count]
        own = hashlib.sha256(repr((seed, number)).encode()).digest()
        query = Query.of(_short(request, budget), seed=int.from_bytes(own[:7]))
        yield Case(DRAWN, prompt_id, query, loaded=bool(number % 2))


def _short(request: LoggedRequest, budget: int) -> LoggedRequest:
    return request.changed(seed=None, n=None).with_budget(min(budget, request.budget or budget))


def shares_ids(server: Server, echo: list[int]) -> bool:
    """Templates may differ, but the ids of the echo's sentence must not."""
    try:
        theirs = server.encode(ECHO)
    except ServerError:
        return True  # It cannot encode a chat, which is a reason to use a local tokenizer.
    return (
        SequenceMatcher(None, echo, theirs, autojunk=False).find_longest_match().size >= _SAME_IDS
    )
