"""The requests of the server gate, and the ordinary server's first answer to each."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Literal

from draftgate.backends.protocol import Query
from draftgate.backends.servers.server import Answer, Progress, RequestOptions, Server
from draftgate.workloads.records import Prompt

_SENTENCE = "The small red boat left the harbour at dawn and came back with nine barrels of salt."
_ASK = {"role": "user", "content": f"Say exactly this: {_SENTENCE}"}
# Its answer stands in the prompt, with the EOS and more text after it. So any drafter proposes
# long blocks, and these run across the budget, a stop string and the EOS.
ECHO = Prompt.of([_ASK, {"role": "assistant", "content": _SENTENCE}, _ASK])
WORD = Prompt.of([{"role": "user", "content": "a"}])  # For a dialect that cannot send one token.
EOS, STOP_STRING = "an EOS", "a stop string"  # These cases need an output that allows them.
_BUDGETS, _LONG_BUDGET = (1, 2, 3, 5), 512
_HANG_UP_AFTER = 3  # Tokens.
_AT_ONCE = 4


@dataclass(frozen=True, slots=True)
class Case:
    case: str
    prompt_id: str
    how: Literal["whole", "streamed", "cancelled", "concurrent", "reused"]
    prompt: list[int]
    budget: int
    stop: list[str]
    tokens: list[int]  # These three are the ordinary server's.
    text: str
    reason: str

    @property
    def query(self) -> Query:
        return Query(self.prompt, self.budget, stop=tuple(self.stop))

    @property
    def expected(self) -> Progress:
        return Progress(self.tokens, self.text, self.reason)


def case_of(name: str, prompt_id: str, query: Query, answer: Answer) -> Case:
    return Case(
        case=name,
        prompt_id=prompt_id,
        how="whole",
        prompt=list(query.prompt),
        budget=query.max_new_tokens,
        stop=list(query.stop),
        tokens=answer.tokens,
        text=answer.seen.text,
        reason=answer.stop_reason,
    )


def edge_cases(
    ordinary: Server, whole: Sequence[Case], echo: list[int], shortest: list[int], budget: int
) -> Iterator[Case]:
    """What follows the `whole` outputs of the workload's prompts, in the order of asking."""

    def asked(name: str, prompt: list[int], budget: int, *stop: str) -> Case:
        query = Query(prompt, budget, stop=stop)
        return case_of(name, "built-in", query, ordinary.exchange(query, RequestOptions()))

    repeated = asked("repeated text", echo, budget)
    yield repeated
    ended = repeated if repeated.reason == "eos" else asked(EOS, echo, _LONG_BUDGET)
    if ended.reason == "eos":
        yield replace(ended, case=EOS)
    yield from (asked(f"budget of {size}", echo, size) for size in _BUDGETS)
    if word := re.search(r"[!-~]{2,4}", repeated.text[len(repeated.text) // 2 :]):
        yield asked(STOP_STRING, echo, budget, word[0])
    yield (short := asked("shortest prompt", shortest, budget))
    yield replace(repeated, case="streamed", how="streamed")
    yield replace(repeated, case="cancelled", how="cancelled")
    yield replace(whole[0], case="after other requests")
    if ordinary.settings.reuse:  # Each follows another prompt, or itself.
        for case in (whole[-1], whole[0], whole[0], repeated):
            yield replace(case, case="reused prompt", how="reused")
    for case in [repeated, short, *whole][:_AT_ONCE]:
        yield replace(case, case="concurrent", how="concurrent")


def answers_to(cases: Sequence[Case], server: Server) -> list[tuple[Case, Answer]]:
    def answer(case: Case) -> tuple[Case, Answer]:
        options = RequestOptions(
            stream=case.how in ("streamed", "cancelled"), cached=case.how == "reused"
        )
        heard: list[int] = []

        def on_tokens(tokens: list[int]) -> bool:
            heard.extend(tokens)
            return len(heard) < _HANG_UP_AFTER

        if case.how in (
            "cancelled",
            "concurrent",
        ):  # A server's totals cannot be split among these.
            return case, server.exchange(case.query, options, on_tokens)
        return case, server.counted(case.query, options)

    alone = [answer(case) for case in cases if case.how != "concurrent"]
    with ThreadPoolExecutor(_AT_ONCE) as clients:
        return alone + list(clients.map(answer, (one for one in cases if one.how == "concurrent")))
