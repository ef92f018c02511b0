"""Follow the reply to a logged request: time its chunks, and hang up on one that has no end."""

import itertools
import time
from collections.abc import Callable, Iterable
from typing import Any

from draftgate.backends.servers.answers import CANCELLED, UNSEEN, Progress
from draftgate.backends.servers.connection import Fault
from draftgate.backends.servers.replies import LENGTH, Completion
from draftgate.measure.ruling import RAN_ON
from draftgate.workloads.chats import LETTERS_A_TOKEN
from draftgate.workloads.requests import LoggedRequest

Bursts = list[tuple[float, int]]
OnTokens = Callable[[list[int]], bool]
UNENDED = "ended a reply before its output had ended"
_CYCLE_LETTERS, _CYCLES = 256, 8  # An output whose end stands in it so often has no other.
_LOOK_LETTERS = 64


def read_reply(
    request: LoggedRequest,
    events: Iterable[Any],
    read_counts: Callable[[Any, Progress], None],
    on_tokens: OnTokens | None,
    began: float,
    most_tokens: int,
) -> tuple[Progress, Bursts]:
    """A chunk counts as one token, until the server says at the end how many there were."""
    reply, chunks, letters = Completion(), Bursts(), 0
    progress, most = Progress(completion=reply), LETTERS_A_TOKEN * most_tokens * request.choices
    for number, event in enumerate(events):
        at_ms, before = 1e3 * (time.perf_counter() - began), letters
        reply.read(request.route, event)
        read_counts(event, progress)
        if number > 4 * most:
            raise Fault("streams without end, and with no text")
        if not request.body["stream"] or (letters := len(text := reply.text)) == before:
            continue
        chunks.append((at_ms, letters - before))
        cycles = letters // _LOOK_LETTERS > before // _LOOK_LETTERS and _cycles(text)
        if letters > most or (cycles and not request.budget):
            progress.reason = RAN_ON
        elif on_tokens and not on_tokens([UNSEEN]):
            progress.reason = CANCELLED
        if progress.reason:
            break
    _conclude(progress, reply)
    if on_tokens and len(progress.tokens) > len(chunks):
        on_tokens(progress.tokens[len(chunks) :])
    return progress, _apportioned(chunks, len(progress.tokens))


def _cycles(text: str) -> bool:
    """Escaped, a letter of another script is about as long as the tokens that it takes."""
    escaped = text.encode("unicode_escape")
    return escaped.count(escaped[-_CYCLE_LETTERS:]) >= _CYCLES


def _conclude(progress: Progress, reply: Completion) -> None:
    progress.text, finishes = reply.text, {choice.finish for choice in reply.choices.values()}
    if progress.reason:  # We hung up before it counted.
        progress.tokens = [UNSEEN] * max(1, len(progress.text) // LETTERS_A_TOKEN)
        return
    if not finishes or None in finishes:
        raise Fault(UNENDED, retryable=True)
    if reply.output_tokens is None:
        raise Fault("reports no `usage`, so its tokens cannot be counted")
    progress.tokens = [UNSEEN] * reply.output_tokens
    progress.reason = "length" if LENGTH in finishes else "eos"
    progress.prompt_tokens = reply.prompt_tokens
    if reply.cached_tokens is not None:
        progress.reused_tokens = reply.cached_tokens


def _apportioned(chunks: Bursts, tokens: int) -> Bursts:
    """Each chunk has one token, and of the rest a share by its letters."""
    spare, ends = max(0, tokens - len(chunks)), [0, *itertools.accumulate(n for _, n in chunks)]
    shares = itertools.pairwise(spare * end // max(1, ends[-1]) for end in ends)
    return [(at_ms, 1 + b - a) for (at_ms, _), (a, b) in zip(chunks, shares, strict=True)]
