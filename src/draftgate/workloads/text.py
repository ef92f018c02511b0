"""Properties of an output that explain, or inflate, how well it can be drafted."""

import re
import zlib
from collections.abc import Sequence

_COPY_GRAM = 4
_LOOP_GRAM = 8
_MIN_CYCLES = 3
_MIN_LOOP_TOKENS = 24
_PIECE = re.compile(r" ?[A-Za-z]{1,8}|\s+|.")
_THOUGHT_MARK = re.compile(  # The group holds a mark that opens a thought.
    r"(<(?:seed:)?think>|\[THINK]|<\|channel\|>analysis)"
    r"|</(?:seed:)?think>|\[/THINK]|<\|channel\|>(?:final|commentary)"
)


def unspaced(text: str) -> str:
    return "".join(text.split())


def units_of(text: str) -> list[int]:
    """A number for each piece of about a token's size."""
    return [zlib.crc32(piece.encode(errors="replace")) for piece in _PIECE.findall(text)]


def copied_share(prompt_ids: Sequence[int], output_ids: Sequence[int]) -> float:
    """The share of output tokens that lie in a 4-gram which the prompt also holds."""
    known = set(_grams(prompt_ids, _COPY_GRAM))
    copied: set[int] = set()
    for start, gram in enumerate(_grams(output_ids, _COPY_GRAM)):
        if gram in known:
            copied.update(range(start, start + _COPY_GRAM))
    return len(copied) / len(output_ids) if copied else 0.0


def loops(output_ids: Sequence[int]) -> bool:
    """Whether an output of at least 24 tokens repeats itself degenerately.

    It does if it ends in a cycle that runs at least three times over at least 24 tokens, or if at
    least half of its 8-grams repeat earlier ones of its own.
    """
    ids = list(output_ids)
    if len(ids) < _MIN_LOOP_TOKENS:
        return False
    grams = _grams(ids, _LOOP_GRAM)
    if 2 * len(set(grams)) <= len(grams):
        return True
    for period in range(1, len(ids) // _MIN_CYCLES + 1):
        span = max(_MIN_LOOP_TOKENS, _MIN_CYCLES * period)
        if all(ids[-back] == ids[-back - period] for back in range(1, span - period + 1)):
            return True
    return False


def in_thought(text: str, *, at_first: bool = False) -> bool:
    """Whether a thinking model is still thinking at the end of `text`."""
    marks = _THOUGHT_MARK.findall(text)
    return bool(marks[-1]) if marks else at_first


def _grams(ids: Sequence[int], size: int) -> list[tuple[int, ...]]:
    return list(zip(*(ids[start:] for start in range(size)), strict=False))
