"""One ruling on a pair of answers, with what the tests over many pairs and a reader need of it."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from draftgate.backends.protocol import Query
from draftgate.backends.servers.answers import Progress
from draftgate.backends.servers.replies import Completion
from draftgate.backends.servers.server import Server
from draftgate.measure.ruling import Ruling, Sides
from draftgate.stats.compared import Allowance, Compared
from draftgate.subjects.server.audit.client import ClientAudit
from draftgate.subjects.server.audit.tokens import TokenAudit
from draftgate.subjects.server.records import Reference


class Referee:
    def __init__(
        self,
        ordinary: Callable[[], Server],
        reference: Reference,
        allowance: Allowance,
        whole: dict[str, Completion] | None = None,
    ) -> None:
        self._reference, self._allowance = reference, allowance
        self._client = ClientAudit(ordinary, reference, whole)
        self._tokens = TokenAudit(ordinary, reference.limit)

    def needs_no_server(self, query: Query, actual: Progress, expected: Progress) -> bool:
        """Equal greedy answers need none either, but alone they would thin the rate of changes."""
        request, own, theirs = query.request, actual.completion, expected.completion
        if not (request and own and theirs):
            return False
        return not request.is_greedy or bool(self._client.breach(request, own, theirs))

    def judge(
        self,
        query: Query,
        actual: Progress,
        expected: Progress,
        streamer: Callable[[], Server] | None = None,
    ) -> Ruling:
        """`streamer` gave a stream of ids, and is asked again if that hid one."""
        if query.request and actual.completion and expected.completion:
            ruling = self._client.judge(query.request, actual.completion, expected.completion)
        else:
            ruling = (
                self._tokens.judge_stream(query, actual, expected, streamer)
                if streamer
                else self._tokens.judge(query, actual, expected)
            )
            regrets = (one.margin or 0.0 for one in ruling.divergences)
            compared = Compared(
                changed=ruling.identity != "identical",
                tokens=len(actual.tokens),
                changes=sum(regret > self._reference.floor for regret in regrets),
            )
            ruling = replace(ruling, compared=compared)
        own = self._allowance
        limits: dict[str, Any] = {
            "own_changes": own.changes,
            "own_tokens": own.tokens,
            "alpha": own.alpha,
        }
        compared_ = ruling.compared and replace(ruling.compared, **limits)
        differs = ruling.breach or (ruling.compared and ruling.compared.changed)
        return replace(
            ruling, compared=compared_, sides=sides_of(actual, expected) if differs else None
        )


def sides_of(actual: Progress, expected: Progress) -> Sides:
    path, body = expected.sent
    return Sides(path, json.dumps(body, default=str), _shown(expected), _shown(actual))


def _shown(seen: Progress) -> str:
    """What a client sees, by its name."""
    if not (reply := seen.completion):
        return json.dumps({"text": seen.text, "finish": seen.reason, "tokens": len(seen.tokens)})
    if reply.refusal:
        return json.dumps({"status": reply.refusal, "error": reply.words})
    shown: dict[str, Any] = {}
    for index, choice in sorted(reply.choices.items()):
        logprobs = " ".join(
            f"{one.logprob:.2f}" for one in choice.pieces if one.logprob is not None
        )
        parts = choice.channels | {"finish": choice.finish or seen.reason, "logprobs": logprobs}
        label = f"choice {index + 1}: " if len(reply.choices) > 1 else ""
        shown |= {label + name: text for name, text in parts.items() if text}
    return json.dumps(shown | {"tokens": reply.output_tokens})
