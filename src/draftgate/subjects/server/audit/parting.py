"""Where a text leaves the ordinary server's, and how much less likely that server finds it there.

A reply's channels lie somewhere in the text of its tokens, with markup between them. Two outputs
may also part unseen: inside that markup, or by cutting one text into other tokens. So every token
up to the first visible difference is a suspect, and the smallest regret among them counts.
"""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from draftgate.backends.servers.replies import Choice, Piece
from draftgate.measure.ruling import shared_length
from draftgate.workloads.requests import BIAS, GRAMMAR, PENALTIES, SCHEMA, TOOLS, LoggedRequest
from draftgate.workloads.text import unspaced

_MARKUP = re.compile(r"\s*($|[<\[`{}\"])")  # What may follow the end of a channel.
_OTHER_PENALTIES = ("repetition_penalty", "repeat_penalty", "dry_multiplier")
_WINDOW_TOKENS, _WINDOW_LETTERS = 64, 512  # llama-server counts so far back, into the prompt.


@dataclass(frozen=True, slots=True)
class Parting:
    position: int  # Among the reference's tokens.
    regret: float | None  # None: its log-probabilities cannot say. Of an unlisted token, the least.
    resumes_at: int | None = None  # In the text of the tokens, where the other's token ends.
    repeated: bool = False  # Asked again, the reference gave the other's whole text.


def is_penalised(request: LoggedRequest, scored: Choice, limit: float) -> bool:
    """A greedy reply passed over its likeliest token, and no grammar can have made it."""
    return not {SCHEMA, GRAMMAR, TOOLS}.intersection(request.features) and any(
        max(one.rivals.values()) - one.logprob > limit
        for one in scored.pieces
        if one.rivals and one.logprob is not None
    )


def parting(
    request: LoggedRequest,
    scored: Choice,
    other: Choice,
    limit: float,
    *,
    penalised: bool,
    tokens: int | None = None,
) -> Parting | None:
    """`scored` is the reference's greedy reply, of so many `tokens`.

    None if its pieces do not show its channels.
    """
    raw = "".join(piece.text for piece in scored.pieces)
    if not (raw and (place := _place(raw, scored, other))):
        return None
    spans, offset, until, rest = place
    text, suspects, last = raw[:offset] + rest, list[Parting](), 0
    starts = itertools.accumulate((len(piece.text) for piece in scored.pieces), initial=0)
    for position, (piece, start) in enumerate(zip(scored.pieces, starts, strict=False)):
        if start > until or piece.logprob is None:
            break
        last = position if start <= offset else last
        seen = (start == offset and bool(rest)) or any(begin <= start < end for begin, end in spans)
        for rival, logprob in piece.rivals.items():
            fits = _fits(rival, text[start:], request.stops)
            if not seen:  # Markup that both have may differ in its spacing, and in how it is cut.
                alike = bool(rival) and _overlap(unspaced(rival), unspaced(raw[start:]))
                fits |= start >= offset or alike or scored.channels == other.channels
            if fits and rival != piece.text:
                regret = abs(piece.logprob - logprob)
                suspects.append(Parting(position, regret, start + len(rival) if seen else None))
    best = min(suspects, key=lambda one: one.regret or 0.0, default=Parting(last, math.inf))
    if (best.regret or 0.0) <= limit:
        return best
    piece, start = scored.pieces[last], sum(len(one.text) for one in scored.pieces[:last])
    # Servers leave out the tokens of a stop string, an EOS, or the first part of a character.
    before = scored.pieces[last - 1].text if last else "."
    split = len(scored.pieces) < (tokens or 0) or before[-1:] in "\N{REPLACEMENT CHARACTER}"
    if (piece.text and start + len(piece.text) <= offset) or (split and not piece.text.isascii()):
        return Parting(last, None)
    fitting = [one for one in suspects if one.position == last]
    unlisted = (piece.logprob or 0.0) - min(piece.rivals.values(), default=math.inf)
    if not fitting and unlisted <= limit:  # A grammar or a flat law left it out of the list.
        return Parting(last, None)
    regret = min(one.regret or 0.0 for one in fitting) if fitting else unlisted
    features = request.features
    if BIAS in features or any(
        request.body.get(name, 1) not in (0, 1) for name in _OTHER_PENALTIES
    ):
        return Parting(last, None)
    if PENALTIES in features:  # Most servers report their log-probabilities before these.
        rivals = [one for one in piece.rivals if _fits(one, text[start:], request.stops)]
        margins = _penalised(request, scored.pieces[: last + 1], rivals)
        tie = any(low - limit <= 0 <= high + limit for low, high in margins)
        return Parting(last, None if tie else regret)
    return Parting(last, None if penalised or is_penalised(request, scored, limit) else regret)


def _place(
    raw: str, scored: Choice, other: Choice
) -> tuple[list[tuple[int, int]], int, int, str] | None:
    """The spans of `raw` that both share, where they part, the end of any markup that follows
    there, and the rest of the other's channel.
    """
    theirs, own = scored.channels, other.channels
    spans, cursor, names = list[tuple[int, int]](), 0, [*(theirs | own)]
    for at, name in enumerate(names):
        wanted, given = theirs.get(name, ""), own.get(name, "")
        shared = shared_length(wanted, given)
        if (start := raw.find(wanted, cursor)) < 0:  # A parser has written it anew.
            if wanted == given:
                continue
            return None
        spans.append((start, cursor := start + shared))
        if wanted == given:
            continue
        if shared < len(wanted):
            spans.append((cursor, cursor + 1))
            return spans, cursor, cursor, given[shared:]
        following = next(filter(None, (theirs.get(later) for later in names[at + 1 :])), None)
        until = raw.find(following, cursor) - 1 if following else len(raw)
        return spans, cursor, max(until, cursor), given[shared:]
    return spans, cursor, len(raw), ""


def _fits(rival: str, text: str, stops: Sequence[str]) -> bool:
    """The token may have been written where a channel goes on with `text`, and then ends."""
    if rival and text.startswith(rival):
        return True
    whole = rival.rstrip("\N{REPLACEMENT CHARACTER}")
    if text.startswith(whole) and not text[len(whole) :][:1].isascii():  # Part of a character.
        return not whole or whole != rival
    beyond = rival.removeprefix(text)
    ends = _MARKUP.match(beyond) or any(_overlap(beyond, stop) for stop in stops)
    return rival.startswith(text) and bool(ends)


def _overlap(one: str, other: str) -> bool:
    return shared_length(one, other) == min(len(one), len(other))


def _penalised(
    request: LoggedRequest, pieces: Sequence[Piece], rivals: Sequence[str]
) -> Iterator[tuple[float, float]]:
    """For each rival, the range in which the last piece's lead lies once both are penalised."""
    *before, piece = pieces
    texts, prompt = [one.text for one in before], request.text[-_WINDOW_LETTERS:]
    each, once = (request.body.get(f"{name}_penalty") or 0 for name in ("frequency", "presence"))

    def costs(text: str) -> list[float]:
        in_prompt = prompt.count(text) + 2 * (not text.strip()[:1].isalnum())  # Or its template.
        counts = (texts[-_WINDOW_TOKENS:].count(text), texts.count(text) + in_prompt)
        return [each * count + once * (count > 0) for count in counts]

    for rival in (one for one in rivals if one != piece.text):
        lead = (piece.logprob or 0.0) - piece.rivals[rival]
        leads = [lead - own + theirs for own in costs(piece.text) for theirs in costs(rival)]
        yield min(leads), max(leads)
