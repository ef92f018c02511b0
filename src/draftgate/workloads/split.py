"""Split prompts into train, tune and test by source document."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median_low

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from draftgate.errors import ConfigError, InputError
from draftgate.workloads.duplicates import duplicate_pairs
from draftgate.workloads.records import Prompt, derived_document

COMMON = "common text "  # Then a number: the stratum of one document that is much of the traffic.
FREQUENT = "frequent texts"  # The stratum of those that are too much of it to be left to chance.
_COMMON_SHARE, _FREQUENT_SHARE, _OVER_MEDIAN = 0.05, 1 / 128, 4
_CONVERSATION_SHARE = 1 / 8
_SHARES = {"test": 2, "tune": 1, "train": 1}  # Ties go to the earlier pool.
TRAIN_SHARE, TEST_SHARE = (_SHARES[pool] / sum(_SHARES.values()) for pool in ("train", "test"))


def split_prompts(
    prompts: Sequence[Prompt], *, seed: int, train: int, tune: int, test: int
) -> dict[str, list[Prompt]]:
    """Up to `train`, `tune` and `test` documents of each stratum, with their prompts.

    Documents are dealt into pools before the numbers are looked at, so for one seed and one set
    of prompts, asking for fewer gives a subset of each split. Near duplicates without a document
    id of their own come back under a shared one. Common and frequent texts come back in strata
    of their own, in the test split: left to chance, much of the traffic might never be timed.
    """
    wanted = {"train": train, "tune": tune, "test": test}
    for name, count in wanted.items():
        if count < 0:
            raise ConfigError(f"workload.{name}_documents must be 0 or more, not {count}.")
    prompts = _with_common_texts(_group_duplicates(prompts))
    rank = {p.document: hashlib.sha256(f"{seed}:{p.document}".encode()).digest() for p in prompts}
    if len(rank) < 2:
        raise InputError(
            f"The workload has {len(prompts)} prompt(s) from {len(rank)} document(s), and tuning "
            "and testing need a document each. Add prompts; repeated and nearly repeated texts "
            "count as one document."
        )
    strata: dict[str, dict[str, list[Prompt]]] = defaultdict(lambda: defaultdict(list))
    # A conversation keeps its order, or a turn would find itself in a later one's cache.
    for prompt in sorted(
        prompts, key=lambda p: (p.stratum, rank[p.document], len(p.messages), p.id)
    ):
        strata[prompt.stratum][prompt.document].append(prompt)
    pool_of = _deal([list(documents) for documents in strata.values()])
    pool_of |= dict.fromkeys(strata.get(FREQUENT, ()), "test")
    if "tune" not in pool_of.values():  # Every document was the first of some stratum.
        others = {prompt.document for prompt in prompts if not is_reserved(prompt.stratum)}
        pool_of[max(others, key=rank.__getitem__)] = "tune"

    splits: dict[str, list[Prompt]] = {name: [] for name in wanted}
    for documents in strata.values():
        for name, count in wanted.items():
            for document in [d for d in documents if pool_of[d] == name][:count]:
                splits[name] += documents[document]
    return splits


def is_common(stratum: str) -> bool:
    return stratum.startswith(COMMON)


def is_reserved(stratum: str) -> bool:
    """The split made it, and all of it is for testing."""
    return is_common(stratum) or stratum == FREQUENT


def refuse_overlap(splits: Mapping[str, Sequence[Prompt]], *, among: Sequence[Prompt] = ()) -> None:
    """Raise InputError if a document, a text or a near duplicate of one is in two splits.

    Pass all the prompts that were split as `among`: it takes many prompts to tell a long shared
    template from a repeated document, and small splits may hold too few.
    """
    placed = [(name, prompt) for name, prompts in splits.items() for prompt in prompts]
    text_of, pairs = duplicate_pairs([*(prompt for _, prompt in placed), *among])

    def refuse_if_apart(first: int, second: int, cause: str) -> None:
        (one_split, one), (other_split, other) = placed[first], placed[second]
        if one_split != other_split:
            raise InputError(
                f"Prompts {one.id!r} ({one_split}) and {other.id!r} ({other_split}) {cause}. "
                "Give them the same `document`, so that they stay in one split."
            )

    by_document: dict[str, int] = {}
    by_text: dict[int, int] = {}
    for index, (_, prompt) in enumerate(placed):
        first = by_document.setdefault(prompt.document, index)
        refuse_if_apart(first, index, f"both come from {prompt.document!r}")
        refuse_if_apart(by_text.setdefault(int(text_of[index]), index), index, "have the same text")
    for text, other in pairs[np.isin(pairs, list(by_text)).all(axis=1)].tolist():
        refuse_if_apart(by_text[text], by_text[other], "have nearly the same text")


def _with_common_texts(prompts: list[Prompt]) -> list[Prompt]:
    sizes = Counter[str]()
    for prompt in prompts:
        sizes[prompt.document] += prompt.weight
    total = sizes.total()
    least = max(_FREQUENT_SHARE * total, _OVER_MEDIAN * median_low(sizes.values() or [0]))
    stratum_of = {
        document: f"{COMMON}{number}" if size > _COMMON_SHARE * total else FREQUENT
        for number, (document, size) in enumerate(sizes.most_common(), 1)
        if size > least
    }
    return [
        replace(prompt, category=stratum_of[prompt.document])
        if prompt.document in stratum_of
        else prompt
        for prompt in prompts
    ]


def _deal(strata: list[list[str]]) -> dict[str, str]:
    """Each document's pool: the one furthest below its share. Small strata choose first."""
    pool_of: dict[str, str] = {}
    for documents in sorted(strata, key=len):
        held = Counter(pool_of[document] for document in documents if document in pool_of)
        for document in documents:
            if document not in pool_of:
                _, _, pool = min(
                    ((held[name] + 0.5) / share, order, name)
                    for order, (name, share) in enumerate(_SHARES.items())
                )
                pool_of[document] = pool
                held[pool] += 1
    return pool_of


def _group_duplicates(prompts: Sequence[Prompt]) -> list[Prompt]:
    """Give linked prompts one document. Ids that the file gave stay, and others join them."""
    derived = [prompt.document == derived_document(prompt.messages) for prompt in prompts]
    if not any(derived):
        return list(prompts)
    text_of, pairs = duplicate_pairs(prompts)
    pairs = np.concatenate([pairs, _of_one_conversation(prompts, text_of.tolist())])
    links = sparse.coo_array((np.ones(len(pairs), bool), pairs.T), shape=(len(prompts),) * 2)
    groups = connected_components(links, directed=False)[1][text_of].tolist()
    document_of: dict[int, str] = {}
    for _, document, group in sorted(
        zip(derived, (prompt.document for prompt in prompts), groups, strict=True)
    ):
        document_of.setdefault(group, document)
    return [
        replace(prompt, document=document_of[group]) if is_derived else prompt
        for prompt, is_derived, group in zip(prompts, derived, groups, strict=True)
    ]


def _of_one_conversation(prompts: Sequence[Prompt], text_of: list[int]) -> np.ndarray:
    """[pairs, 2] texts. One that several conversations have, such as a greeting, links none."""
    spoken_in = defaultdict[int, set[str | None]](set)
    for prompt, text in zip(prompts, text_of, strict=True):
        spoken_in[text].add(prompt.conversation)
    texts = defaultdict[str | None, list[int]](list)
    for text, names in spoken_in.items():
        texts[names.pop() if len(names) == 1 else None].append(text)
    # An id that much of the log has is a client's, and no conversation's.
    most = _CONVERSATION_SHARE * len(spoken_in)
    linked = (own for name, own in texts.items() if name and len(own) <= most)
    return np.array([(own[0], text) for own in linked for text in own[1:]], np.int32).reshape(-1, 2)
