"""The audit of what a client sees: a logged request's status, channels, ending and counts."""

import math
import re
from collections.abc import Callable
from dataclasses import replace

from draftgate.backends.servers.replies import CONTENT, LENGTH, Choice, Completion
from draftgate.backends.servers.server import Server
from draftgate.measure.ruling import SAMPLED, Mismatch, Ruling, shared_length
from draftgate.subjects.server.audit.figures import figures
from draftgate.subjects.server.audit.parting import Parting, parting
from draftgate.subjects.server.audit.promises import broken_promises
from draftgate.subjects.server.records import Reference
from draftgate.workloads import requests
from draftgate.workloads.chats import LETTERS_A_TOKEN, NoRequestError
from draftgate.workloads.fields import Record
from draftgate.workloads.requests import LoggedRequest, Route
from draftgate.workloads.text import unspaced
from draftgate.workloads.translate import translated

_SPARE_TOKENS = 16  # The reference may take another way when it is asked again.
# A text that is handed back may be cut into other tokens, which moves the scores after it.
_TAIL_TIMES, _TAIL_NATS, _TAIL_STEPS = 4.0, 2.0, 3
_WORD_END = re.compile(r"(?<=\w)(?=\s)")
# An answer that is handed back would not go on under these as it began.
_STATEFUL = {requests.SCHEMA, requests.GRAMMAR, requests.TOOLS, requests.PENALTIES, requests.BIAS}
_STATEFUL |= {
    requests.REASONING,
    "min_tokens",
    "ignore_eos",
    "echo",
    Route.RESPONSES,
    Route.MESSAGES,
}
_SCORED = (Route.CHAT, Route.COMPLETIONS)  # The others give no log-probabilities.
LONGEST_DRAFT = 64  # At the end of its context a server may stop so much sooner.
_LIKELY, _LOGPROB_NATS = math.log(0.05), 0.1


class ClientAudit:
    def __init__(
        self,
        ordinary: Callable[[], Server],
        reference: Reference,
        whole: dict[str, Completion] | None = None,
    ) -> None:
        """`ordinary` is called only for a greedy output that differs.

        `whole` keeps its scored answers that ended by themselves, for a request that comes again.
        """
        self._ordinary, self._reference = ordinary, reference
        self._whole = {} if whole is None else whole

    def judge(self, request: LoggedRequest, own: Completion, theirs: Completion) -> Ruling:
        if theirs.refusal:
            return Ruling("unpaired", check="none")
        breach = self.breach(request, own, theirs)
        if own.refusal:
            return _broken(breach)
        compared, same = (
            figures(request, own, theirs),
            _same(request, own, theirs, self._reference.context),
        )
        if breach:
            ruling = _broken(breach)
        elif not request.is_greedy:
            ruling = SAMPLED
        else:
            ruling = Ruling("identical") if same else self._changed(request, own, theirs)
        compared = replace(compared, changed=not same)
        if ruling.identity == "identical":
            compared = replace(compared, tokens=_tokens(own))
        elif ruling.divergences and not ruling.breach:
            first = ruling.divergences[0]
            counts = first.margin is None or first.margin > self._reference.floor
            compared = replace(
                compared,
                tokens=first.position + 1,
                changes=int(counts),
                unscored=first.margin is None,
            )
        return replace(ruling, compared=compared)

    def breach(self, request: LoggedRequest, own: Completion, theirs: Completion) -> str:
        """What is wrong whichever tokens were chosen. The ordinary server's own habits are not."""
        if theirs.refusal:
            return ""
        if own.refusal:
            asks = ", ".join(request.features) or "nothing special"
            return f"it refuses with {own.refusal} a request that has {asks}"
        keeps = self._reference.keeps
        habits = dict(broken_promises(request, theirs, keeps))
        for promise, how in broken_promises(request, own, keeps):
            if promise not in habits:
                return how
        texts = _squeezed(own), _squeezed(theirs)
        if texts[0] != texts[1] and "".join(texts[0].values()) == "".join(texts[1].values()):
            return "its text is the same, but arrives in another channel"
        if requests.LOGPROBS in request.features:
            return _wrong_logprobs(own.first, theirs.first, self._reference.limit)
        return ""

    def _changed(self, request: LoggedRequest, own: Completion, theirs: Completion) -> Ruling:
        index = next(
            (at for at, one in own.choices.items() if one.text != theirs.choice(at).text), 0
        )
        actual, expected, reference = own.choice(index), theirs.choice(index), self._reference
        agreed = shared_length(actual.text, expected.text)
        if actual.text == expected.text and own.output_tokens == theirs.output_tokens:
            return _broken("its text is the same, but not its reason to stop", _tokens(own))
        found = Parting(_tokens(theirs) * agreed // max(1, len(expected.text)), None)
        if reference.alternatives:
            longer = max(_tokens(own), _tokens(theirs)) + _SPARE_TOKENS
            twin = request.twin().with_budget(min(request.budget or longer, longer))
            if scorable := twin if twin.route in _SCORED else self._as_chat(twin, theirs):
                found = self._parted(scorable, replace(own, choices={0: actual}), agreed, found)
        near = reference.rounds if found.regret is None else found.regret <= reference.limit
        first = Mismatch(found.position, None, None, found.regret, near)
        if found.regret is not None and not near:
            return Ruling.broken(first, _how(own, theirs, first))
        if not found.repeated and (later := self._in_the_tail(request, actual, found, agreed)):
            why = f"after a near tie, a token has a regret of {later.margin:.2f} nats or more"
            return Ruling.broken(later, why, [first])
        return Ruling("near_tie" if near else "unpaired", [first])

    def _as_chat(self, twin: LoggedRequest, theirs: Completion) -> LoggedRequest | None:
        """None if the model may read another prompt in it: one of another length or answer."""
        try:
            chat = LoggedRequest(Route.CHAT, translated(Record(twin.body))[0])
        except NoRequestError:
            return None
        again = self._again(chat)
        is_alike = (again.text, again.prompt_tokens) == (theirs.text, theirs.prompt_tokens)
        return chat if is_alike and again.text else None

    def _again(self, twin: LoggedRequest) -> Completion:
        """The ordinary server's answer when it is asked again, with its scores."""
        again = self._whole.get(key := twin.with_budget(None).dumps())
        if not again or _tokens(again) > (twin.budget or math.inf):
            again = self._scored(twin)
        if not again.refusal and again.first.finish != LENGTH:
            self._whole[key] = again
        return again

    def _parted(
        self, twin: LoggedRequest, own: Completion, agreed: int, unscored: Parting
    ) -> Parting:
        again, reference = self._again(twin), self._reference
        # A whole reply may lack white space that a stream has.
        alike = _squeezed(own) == _squeezed(again) and own.output_tokens == again.output_tokens
        if not again.refusal and (alike or _same(twin, own, again, reference.context)):
            return replace(unscored, regret=0.0, repeated=True)
        # Where it leaves its own first answer sooner, it has no score for the place in doubt.
        if shared_length(again.first.text, own.first.text) < agreed:
            return unscored
        found = parting(
            twin,
            again.first,
            own.first,
            reference.limit,
            penalised=reference.penalised,
            tokens=again.output_tokens,
        )
        return found or unscored

    def _in_the_tail(
        self, request: LoggedRequest, actual: Choice, found: Parting, agreed: int
    ) -> Mismatch | None:
        """The ordinary server goes on from the arm's text, if no state is lost by that."""
        reference, text = self._reference, actual.content
        plain = actual.text == text and _STATEFUL.isdisjoint(request.features)
        if not plain or reference.penalised or not reference.alternatives:
            return None
        most = _TAIL_TIMES * reference.limit + _TAIL_NATS
        cut = found.resumes_at or max(_word_ends(text[:agreed]), default=agreed + 1)
        for _ in range(_TAIL_STEPS):
            if not found.resumes_at or text[cut - 1 : cut].isspace():  # A template may trim that.
                cut = next((end for end in _word_ends(text) if end >= cut), len(text) + 1)
            rest = text[cut:]
            onward = request.twin().continued(text[:cut], reference.continues_with)
            if not onward or cut > len(text) or not (rest or actual.finish == "stop"):
                return None
            reply = self._scored(onward.with_budget(len(rest) // 2 + _SPARE_TOKENS))
            scored = reply.first
            raw = "".join(piece.text for piece in scored.pieces)
            if raw.startswith(rest) and (actual.finish != "stop" or _ends(scored, raw, rest)):
                return None
            shown = Choice(content=raw, pieces=scored.pieces)
            step = parting(
                request,
                shown,
                Choice(content=rest),
                most,
                penalised=False,
                tokens=reply.output_tokens,
            )
            if not step or step.regret is None:
                return None
            if step.regret > most:
                position = cut // LETTERS_A_TOKEN + step.position
                return Mismatch(position, None, None, step.regret, False)
            found, cut = step, cut + (step.resumes_at or shared_length(raw, rest) + 1)
        return None

    def _scored(self, request: LoggedRequest) -> Completion:
        return self._ordinary().complete(request, self._reference.alternatives)


def _same(request: LoggedRequest, own: Completion, theirs: Completion, context: int | None) -> bool:
    # A stream may hold back a character that was cut short.
    actual, expected = (
        [
            (index, name, text.replace("\N{REPLACEMENT CHARACTER}", ""))
            for index in sorted(side.choices)
            for name, text in side.choices[index].channels.items()
            if text
        ]
        for side in (own, theirs)
    )
    ends = [{choice.finish for choice in side.choices.values()} for side in (own, theirs)]
    # At the end of its context, a server may stop a whole draft sooner than an ordinary one.
    short, filled = (
        abs(_tokens(theirs) - _tokens(own)),
        (theirs.prompt_tokens or 0) + _tokens(theirs),
    )
    full = filled >= context - LONGEST_DRAFT if context else filled >= 16 * LONGEST_DRAFT
    unspent = _tokens(theirs) < (request.budget or math.inf)
    at_context = ends == [{LENGTH}] * 2 and full and unspent and 0 < short <= LONGEST_DRAFT
    if cut := [side for side in (own, theirs) if at_context or side.output_tokens is None]:
        shown = min(len(side.first.text) for side in cut)
        return shared_length(own.first.text, theirs.first.text) >= shown
    as_many = own.output_tokens == theirs.output_tokens or bool(request.stops)
    return actual == expected and as_many and (ends[0] == ends[1] or _tokens(own) == request.budget)


def _how(own: Completion, theirs: Completion, first: Mismatch) -> str:
    if own.text == theirs.text:
        return f"it counts {own.output_tokens} tokens for a text that had {theirs.output_tokens}"
    actual, expected = own.first.channels, theirs.first.channels
    names = (name for name in expected | actual if actual.get(name, "") != expected.get(name, ""))
    name = next(names, CONTENT)
    if not actual.get(name):
        return f"its {name} is empty, where the ordinary server's is not"
    return (
        f"in its {name}, token {first.position + 1} has a regret of {first.margin:.2f} nats or more"
    )


def _wrong_logprobs(own: Choice, theirs: Choice, limit: float) -> str:
    if own.text == theirs.text and len(own.pieces) < 0.9 * len(theirs.pieces) - 2:
        return f"it gives log-probabilities for {len(own.pieces)} of {len(theirs.pieces)} tokens"
    for number, (actual, expected) in enumerate(zip(own.pieces, theirs.pieces, strict=False), 1):
        if actual.text != expected.text:
            break
        if expected.logprob is None:
            continue
        if actual.logprob is None or 2 * len(actual.rivals) < len(expected.rivals):
            return f"token {number} lacks log-probabilities that the ordinary server gives"
        gap, likely = abs(actual.logprob - expected.logprob), max(actual.logprob, expected.logprob)
        if gap > 2 * limit + _LOGPROB_NATS and likely > _LIKELY:
            return f"the log-probability of token {number} is off by {gap:.2f} nats"
    return ""


def _ends(scored: Choice, raw: str, rest: str) -> bool:
    """Beyond that text, it has no more than its EOS."""
    return scored.finish == "stop" and len(raw) - len(
        scored.pieces[-1].text if scored.pieces else ""
    ) <= len(rest)


def _squeezed(reply: Completion) -> dict[str, str]:
    """The channels that hold anything, without their white space."""
    return {name: unspaced(text) for name, text in reply.first.channels.items() if text.strip()}


def _word_ends(text: str) -> list[int]:
    return [match.start() for match in _WORD_END.finditer(text)]


def _tokens(reply: Completion) -> int:
    return (
        len(reply.text) // LETTERS_A_TOKEN if reply.output_tokens is None else reply.output_tokens
    )


def _broken(rule: str, position: int = 0) -> Ruling:
    return Ruling.broken(Mismatch(position, None, None, None, False), rule)
