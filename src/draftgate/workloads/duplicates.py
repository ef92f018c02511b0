"""Find prompts that repeat one another, exactly or nearly.

Two texts are near duplicates when they share at least 20 word 5-grams, and these are at least 60%
of the shorter one's. A template (instructions, few-shot examples) is left out of both counts: the
5-grams in more than 100 texts, or in at least 5 and over half of a stratum's. That bound also
keeps the work linear, as each 5-gram of a text leads to at most 100 others.
"""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from draftgate.workloads.records import Prompt, normalised_text

_GRAM_WORDS = 5
_MIN_SHARED_GRAMS = 20
_MIN_CONTAINMENT = 0.6
_ALWAYS_TEMPLATE_ABOVE_TEXTS = 100
_MIN_TEMPLATE_TEXTS = 5
_BLOCK_TEXTS = 256
# In Thai, Japanese and Chinese, which have no spaces, a character counts as a word.
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W{_UNSPACED}]+|[{_UNSPACED}]")


def duplicate_pairs(prompts: Sequence[Prompt]) -> tuple[np.ndarray, np.ndarray]:
    """For each prompt the number of its distinct text, and [pairs, 2] near duplicate texts."""
    numbers: dict[str, int] = {}
    text_of = np.array(
        [numbers.setdefault(normalised_text(p.messages), len(numbers)) for p in prompts], np.int32
    )
    if not numbers:
        return text_of, np.empty((0, 2), np.int32)
    grams, sizes = _shared_grams(list(numbers))
    template = _template(grams, text_of, [prompt.stratum for prompt in prompts])
    sizes -= grams @ template.astype(np.int32)
    return text_of, np.concatenate(list(_contained(grams[:, ~template], sizes)))


def _shared_grams(texts: list[str]) -> tuple[sparse.csr_array, np.ndarray]:
    """[texts, grams] marks of the n-grams in two texts or more, and each text's count of all."""
    hashes = []
    for text in texts:
        words = _WORD.findall(text)
        distinct = set(map(hash, zip(*(words[i:] for i in range(_GRAM_WORDS)), strict=False)))
        hashes.append(np.fromiter(distinct, np.int64, len(distinct)))
    sizes = np.array([len(found) for found in hashes])
    flat = np.concatenate(hashes)
    del hashes
    order = np.argsort(flat)
    flat = flat[order]
    follows = np.zeros(len(flat), bool)  # This entry repeats the one before it.
    follows[1:] = flat[1:] == flat[:-1]
    shared = follows | np.roll(follows, -1)
    rows = np.repeat(np.arange(len(texts), dtype=np.int32), sizes)[order[shared]]
    del flat, order
    starts = np.append(np.flatnonzero(~follows[shared]), len(rows))
    marks = (np.ones(len(rows), np.int32), rows, starts)
    return sparse.csc_array(marks, shape=(len(texts), len(starts) - 1)).tocsr(), sizes


def _template(grams: sparse.csr_array, text_of: np.ndarray, strata: list[str]) -> np.ndarray:
    """[grams] mask of those that belong to a template."""
    numbers: dict[str, int] = {}
    stratum_of = [numbers.setdefault(name, len(numbers)) for name in strata]
    members = sparse.csr_array((np.ones(len(strata), np.int32), (stratum_of, text_of))).sign()
    counts = (members @ grams).tocoo()  # [strata, grams]: how many texts hold the gram
    most = 2 * counts.data > members.sum(axis=1)[counts.row]
    template = grams.sum(axis=0) > _ALWAYS_TEMPLATE_ABOVE_TEXTS
    template[counts.col[most & (counts.data >= _MIN_TEMPLATE_TEXTS)]] = True
    return template


def _contained(grams: sparse.csr_array, sizes: np.ndarray) -> Iterator[np.ndarray]:
    """Blocks of [pairs, 2]: a text, and another that holds enough of it."""
    needed = np.maximum(_MIN_SHARED_GRAMS, _MIN_CONTAINMENT * sizes)
    candidates = np.flatnonzero(grams.sum(axis=1) >= needed)
    holders = grams.T.tocsr()
    for block in np.array_split(candidates, len(candidates) // _BLOCK_TEXTS + 1):
        shared = (grams[block] @ holders).tocoo()
        text, other = block[shared.row], shared.col
        near = (shared.data >= needed[text]) & (text != other)
        yield np.column_stack([text[near], other[near]]).astype(np.int32)
