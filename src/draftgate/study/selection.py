"""Which of a split's prompts are used, and what traffic each of them stands for."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from draftgate.settings.workload import SplitSettings
from draftgate.workloads.records import Prompt
from draftgate.workloads.sample import MOST_REPEATS
from draftgate.workloads.split import is_common

TEST_DOCUMENTS, LEAST_IN_A_STRATUM = 128, 16  # Where `workload.test_documents` is null.


@dataclass(frozen=True, slots=True)
class Draw:
    """One document of one stratum. In the stratum of a common text, each request is one."""

    document: str
    prompts: list[Prompt]
    requests: int  # In the whole file.
    priority: float  # Its requests over a uniform number. The highest are drawn first.


def requests_by_stratum(prompts: Sequence[Prompt], settings: SplitSettings) -> Counter[str]:
    requests = Counter[str]()
    for prompt in prompts:
        turns = 1 + len(prompt.later_turns[: settings.later_turns])
        requests[prompt.stratum] += prompt.weight * turns
    return requests


def documents_wanted(
    split: str, requests: Mapping[str, int], settings: SplitSettings
) -> dict[str, int]:
    """By stratum."""
    if (count := getattr(settings, f"{split}_documents")) is not None:
        return dict.fromkeys(requests, count)
    each = TEST_DOCUMENTS / sum(requests.values())
    return {name: max(LEAST_IN_A_STRATUM, math.ceil(each * own)) for name, own in requests.items()}


def draws(pool: Sequence[Prompt], settings: SplitSettings) -> Iterator[tuple[str, list[Draw]]]:
    """Each stratum's documents, so that those with more requests are likelier to come early.

    `pool` has them in a seeded order. A document's place there serves as its uniform number.
    """
    strata = defaultdict[str, dict[str, list[Prompt]]](lambda: defaultdict(list))
    for at, prompt in enumerate(pool):
        copy = f"/{at}" if is_common(prompt.stratum) else ""
        strata[prompt.stratum][prompt.document + copy].append(prompt)
    for stratum, documents in strata.items():
        order = [*documents.items()]
        if is_common(stratum):
            order.sort(key=lambda pair: _chance(pair[1][0]))
        own = []
        for place, (document, prompts) in enumerate(order):
            requests = requests_by_stratum(prompts, settings).total()
            priority = requests * len(order) / (place + 0.5)
            own.append(Draw(document, _a_few(prompts), requests, priority))
        yield stratum, sorted(own, key=lambda draw: -draw.priority)


def _a_few(prompts: list[Prompt]) -> list[Prompt]:
    """More documents narrow an interval, and more prompts of one document hardly do."""
    if len(prompts) == 1:
        return prompts
    chosen = sorted(prompts, key=_chance)[:MOST_REPEATS]
    distinct = {
        repr((one.messages, one.settings, one.later_turns, one.logged)): one.id for one in chosen
    }
    return [prompt for prompt in prompts if prompt.id in distinct.values()]


def _chance(prompt: Prompt) -> bytes:
    return hashlib.sha256(prompt.id.encode()).digest()
