"""The figures of a pair of replies, on which the tests over many pairs rest."""

import math
import zlib
from dataclasses import replace

from draftgate.backends.servers.replies import Choice, Completion
from draftgate.measure.ruling import shared_length
from draftgate.stats.compared import Compared
from draftgate.subjects.server.audit.promises import calls_valid, json_valid
from draftgate.workloads.requests import LoggedRequest
from draftgate.workloads.text import loops, units_of

_MATCH_LETTERS = (24, 12, 6)  # A drafter looks for about so much of the end, further back.


def figures(request: LoggedRequest, own: Completion, theirs: Completion) -> Compared:
    sides, prompt = (own, theirs), request.text
    calls = [[*choice.calls.values()] for side in sides for choice in side.choices.values()]
    valid = [[check(request, side) for side in sides] for check in (json_valid, calls_valid)]
    json_pair, calls_pair = ([] if None in pair else [*map(bool, pair)] for pair in valid)
    found = Compared(
        features=request.features,
        sampled=not request.is_greedy,
        call_changed=calls[0] != calls[-1] if request.is_greedy and any(calls) else None,
        json_valid=json_pair,
        calls_made=[bool(side.first.calls) for side in sides],
        calls_valid=calls_pair,
        loops=[loops(units_of(side.text)) for side in sides],
    )
    if own.output_tokens is None or theirs.output_tokens is None:  # We hung up on one.
        return found
    length = math.log1p(len(own.text)) - math.log1p(len(theirs.text))
    counted = math.log1p(own.output_tokens) - math.log1p(theirs.output_tokens)
    shared = shared_length(own.first.text, theirs.first.text)
    before = prompt + own.first.text[:shared]
    follows = [_match(before, side.first.text[shared:][:2]) for side in sides]
    found = replace(
        found,
        length=length,
        density=0.0 if request.stops else length - counted,  # A block may run on past a stop.
        repeats=_packed(prompt, theirs.text) - _packed(prompt, own.text),
        follows=float((follows[0] > follows[1]) - (follows[0] < follows[1])),
    )
    if not (found.sampled and all(is_scored(side) for side in sides)):
        return found
    heat = request.body.get("temperature") or 1.0
    pairs = zip(*(_excess(prompt, side.first, heat) for side in sides), strict=True)
    likeliest, copies, surprise = (arm - ordinary for arm, ordinary in pairs)
    return replace(found, likeliest=likeliest, copies=copies, surprise=surprise)


def is_scored(reply: Completion) -> bool:
    pieces = reply.first.pieces
    return bool(pieces) and all(len(one.rivals) > 1 and one.logprob is not None for one in pieces)


def _match(before: str, following: str) -> int:
    """The longest end of `before` that `following` has come after once already."""
    sizes = (size for size in _MATCH_LETTERS if before[-size:] + following in before)
    return next(sizes, 0) if following else 0


def _packed(prompt: str, text: str) -> float:
    """Bytes for each byte of the text, to one who knows the prompt."""
    known, content = (one.encode(errors="replace") for one in (prompt, text))
    packer = zlib.compressobj(9, wbits=-15, zdict=known or b" ")
    return len(packer.compress(content) + packer.flush()) / max(1, len(content))


def _excess(prompt: str, choice: Choice, heat: float) -> tuple[float, float, float]:
    """Over all its tokens: how far three things happened beyond their chance.

    That chance need not be the server's own, since both sides are held to the same one. The
    nearer it is, the less luck is left in their difference.
    """
    before, likeliest, copies, surprise = prompt, 0.0, 0.0, 0.0
    for piece in choice.pieces:
        scores = piece.rivals | {piece.text: piece.logprob or 0.0}
        best = max(scores, key=scores.__getitem__)
        weights = {text: math.exp((one - scores[best]) / heat) for text, one in scores.items()}
        law = {text: weight / sum(weights.values()) for text, weight in weights.items()}
        likeliest += (piece.text == best) - law[best]
        surprise += sum(law[text] * scores[text] for text in law) - scores[piece.text]
        if guess := _guess(before):
            copied = [text for text in law if text and guess.startswith(text)]
            copies += (piece.text in copied) - sum(law[text] for text in copied)
        before += piece.text
    return likeliest, copies, surprise


def _guess(before: str) -> str:
    """What a lookup would draft: the text after the last of the longest matches."""
    for size in _MATCH_LETTERS:
        if (at := before.rfind(before[-size:], 0, len(before) - 1)) >= 0:
            return before[at + size :][:32]
    return ""
