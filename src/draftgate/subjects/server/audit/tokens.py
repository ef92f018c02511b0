"""The audit of an output of token ids. The ordinary server is the reference for each of them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from draftgate.backends.protocol import Query
from draftgate.backends.servers.answers import UNSEEN, Progress
from draftgate.backends.servers.server import RequestOptions, Server
from draftgate.measure.ruling import Mismatch, Ruling, shared_length
from draftgate.stats.regret import regret


class TokenAudit:
    def __init__(self, ordinary: Callable[[], Server], limit: float) -> None:
        """`ordinary` is called only for an output that differs."""
        self._ordinary, self._limit = ordinary, limit

    def judge(self, query: Query, actual: Progress, expected: Progress) -> Ruling:
        if len(actual.tokens) > query.max_new_tokens:
            count, budget = len(actual.tokens), query.max_new_tokens
            return _broken(budget, f"it gave {count} tokens for a budget of {budget}")
        if self._same(actual, expected):
            return Ruling("identical")
        if any(one in actual.text for one in query.stop):
            return _broken(len(expected.tokens), "its text runs past the stop string")
        return self._by_tokens(query, actual, expected)

    def judge_stream(
        self, query: Query, actual: Progress, expected: Progress, server: Callable[[], Server]
    ) -> Ruling:
        """Where a stream hid the ids that matter, its `server` is asked for a whole reply."""
        ruling = self.judge(query, actual, expected)
        if ruling.identity != "unpaired" or UNSEEN not in actual.tokens:
            return ruling
        whole = server().exchange(query, RequestOptions()).seen
        again = self.judge(query, whole, expected)
        return again if again.identity == "mismatch" or self._same(whole, actual) else ruling

    def _same(self, actual: Progress, expected: Progress) -> bool:
        # A stream may hold back a character that was cut short, where a whole reply marks it.
        texts = [one.text.replace("\N{REPLACEMENT CHARACTER}", "") for one in (actual, expected)]
        pairs = zip(actual.tokens, expected.tokens, strict=False)
        agree = all(a == b or UNSEEN in (a, b) for a, b in pairs)
        if actual.reason == "cancelled":
            return agree and texts[1].startswith(texts[0])
        # Some servers leave the rest of a block among the ids after a stop string.
        as_long = actual.reason == "stop_string" or len(actual.tokens) == len(expected.tokens)
        return agree and as_long and (texts[0], actual.reason) == (texts[1], expected.reason)

    def _by_tokens(self, query: Query, actual: Progress, expected: Progress) -> Ruling:
        """At each divergence, take its regret, and let the reference go on from that token."""
        hidden = UNSEEN in actual.tokens
        tokens = actual.tokens[: actual.tokens.index(UNSEEN)] if hidden else actual.tokens
        known = self._continued(query, []) if UNSEEN in expected.tokens else expected
        divergences: list[Mismatch] = []
        while (at := shared_length(tokens, known.tokens)) < min(len(tokens), len(known.tokens)):
            scores = self._ordinary().scores([*query.prompt, *tokens[:at]], cached=True)
            lost = regret(scores, tokens[at])
            near = tokens[at] in scores and lost is not None and lost <= self._limit
            divergences.append(Mismatch(at, known.tokens[at], tokens[at], lost, near))
            if not near:
                return self._fault(divergences)
            if at + 1 == len(tokens) and actual.reason in ("eos", "stop_string"):
                return Ruling("near_tie", divergences)  # That token may be what ended it.
            known = self._continued(query, tokens[: at + 1])
        if hidden:
            return Ruling("unpaired", divergences)
        if divergences and actual.reason in ("cancelled", "stop_string"):
            return Ruling("near_tie", divergences)
        if len(tokens) != len(known.tokens):
            how = "went on after" if len(tokens) > len(known.tokens) else "ended before"
            return _broken(at, f"it {how} the ordinary server's end", divergences)
        same_end = actual.reason == known.reason or len(tokens) == query.max_new_tokens
        if divergences and same_end:
            return Ruling("near_tie", divergences)
        if UNSEEN in expected.tokens and same_end:  # Two runs of the ordinary server differ, then.
            return Ruling("unpaired")
        return _broken(at, "its ids agree, but not its text or its reason to stop", divergences)

    def _continued(self, query: Query, tokens: list[int]) -> Progress:
        if not (left := query.max_new_tokens - len(tokens)):
            return Progress(tokens, reason="length")
        rest = replace(query, prompt=[*query.prompt, *tokens], max_new_tokens=left)
        more = self._ordinary().continuation(rest)
        return Progress(tokens + more.tokens, reason=more.reason)

    def _fault(self, divergences: list[Mismatch]) -> Ruling:
        last = divergences[-1]
        if last.margin is None:
            why = "differs, and the server shows no log-probability that could prove it rounding"
        elif last.margin <= self._limit:
            why = "is none of the ordinary server's likeliest"
        else:
            why = f"has a regret of {last.margin:.2f} nats or more"
        return Ruling("mismatch", divergences, f"token {last.position + 1} {why}")


def _broken(position: int, rule: str, earlier: Sequence[Mismatch] = ()) -> Ruling:
    return Ruling.broken(Mismatch(position, None, None, None, False), rule, earlier)
