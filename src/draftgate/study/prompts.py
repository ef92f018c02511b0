"""The frozen prompts, as later stages read them."""

import hashlib
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from draftgate.backends.protocol import Query, Sampling
from draftgate.evidence.view import Evidence
from draftgate.measure.arrivals import Mix
from draftgate.settings.decoding import DecodingSettings
from draftgate.study.records import Workload
from draftgate.workloads.records import OwnSettings, Prompt
from draftgate.workloads.requests import LoggedRequest
from draftgate.workloads.split import is_reserved


@dataclass(frozen=True, slots=True)
class Encoded:
    prompt_id: str
    split: str
    stratum: str
    document: str
    tokens: list[int]
    max_tokens: int | None = None  # These five are the request's own, where it has them.
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    stop: Sequence[str] | None = None
    opens_thought: bool = False  # The template leaves a thinking model inside a thought.
    request: str | None = None  # What a server is sent: a `LoggedRequest`.
    depth: int = 1  # Its messages. Within a document, one with more is a later turn.

    @property
    def own(self) -> OwnSettings:
        return OwnSettings(
            max_tokens=self.max_tokens,
            temperature=self.temperature,
            top_k=self.top_k,
            top_p=self.top_p,
            stop=tuple(self.stop) if self.stop else None,
        )

    def seed(self, *parts: int) -> int:
        """Its own sampling seed, whatever else is in the workload."""
        return int.from_bytes(hashlib.sha256(repr((self.prompt_id, parts)).encode()).digest()[:7])

    def query(self, decoding: DecodingSettings, *seed: int) -> Query:
        if self.request:
            sent = decoding.applied_to(LoggedRequest.loads(self.request), self.own)
            return Query.of(sent, self.tokens, self.seed(*seed))
        asked, sampling = decoding.for_request(self.own), Sampling()
        if asked.temperature:
            sampling = Sampling(asked.temperature, asked.top_k, asked.top_p, decoding.lenience)
        budget = asked.max_tokens or decoding.max_new_tokens
        return Query(self.tokens, budget, sampling, self.seed(*seed), asked.stop or ())


def sampling_of(decoding: DecodingSettings) -> Sampling:
    """The study's own or, of a log's, the commonest that samples."""
    usual = decoding.logged or decoding
    return Sampling(usual.temperature, usual.top_k, usual.top_p, decoding.lenience)


def prompts_of(evidence: Evidence, *splits: str) -> list[Encoded]:
    prompts = evidence.upstream("workload").rows("prompt_text", Encoded)
    return [prompt for prompt in prompts if prompt.split in splits]


def texts_of(evidence: Evidence, *splits: str) -> list[Prompt]:
    rows = evidence.upstream("workload").frame("prompt_text").itertuples()
    return [
        Prompt(row.prompt_id, row.stratum, json.loads(row.messages), row.source)
        for row in rows
        if row.split in splits
    ]


def spread(prompts: list[Encoded], count: int | None) -> list[Encoded]:
    """A subsample: each stratum in turn gives a prompt, from the document least used so far."""
    strata = defaultdict[str, list[Encoded]](list)
    for prompt in prompts:
        strata[prompt.stratum].append(prompt)
    chosen, uses = list[Encoded](), Counter[str]()
    wanted = len(prompts) if count is None else min(count, len(prompts))
    for left in itertools.cycle(strata.values()):
        if len(chosen) == wanted:
            break
        if left:
            chosen.append(left.pop(min(range(len(left)), key=lambda at: uses[left[at].document])))
            uses[chosen[-1].document] += 1
    return chosen


def traffic_shares(evidence: Evidence) -> Mapping[str, float]:
    """Of the workload that it rests on. Empty for the shipped one, whose prompts count alike."""
    if Workload.JOB in evidence.upstream_names:
        return evidence.summary_of(Workload).shares
    timed = [job for job in evidence.upstream_names if job.endswith("_timing")]
    return traffic_shares(evidence.upstream(timed[0])) if timed else {}


def in_mix(evidence: Evidence, prompts: list[Encoded]) -> list[Encoded]:
    """All the commonest stratum's prompts, and the others' in proportion to their traffic."""
    held = Counter(prompt.stratum for prompt in prompts)
    if not (shares := evidence.summary_of(Workload).shares) or not held:
        return prompts
    # A repeated text may be there just once, and must not thin out the rest.
    commonest = max(held, key=lambda name: (not is_reserved(name), shares[name]))
    left = {name: round(held[commonest] * shares[name] / shares[commonest]) for name in held}
    seen = {name: itertools.count() for name in held}
    return [prompt for prompt in prompts if next(seen[prompt.stratum]) < left[prompt.stratum]]


def mix_of(
    prompts: Sequence[Encoded],
    decoding: DecodingSettings,
    output_tokens: Sequence[int],
    cancel_share: float = 0.0,
) -> Mix:
    keeps = "max_tokens" in decoding.from_log
    own = {one.prompt_id: one.query(decoding) for one in prompts}
    return Mix(
        prompts={one.prompt_id: one.tokens for one in prompts},
        output_tokens=output_tokens,
        cancel_share=cancel_share,
        own=own,
        turns={one.prompt_id: (one.document, one.depth) for one in prompts if one.request},
        budgets={
            one.prompt_id: own[one.prompt_id].max_new_tokens
            for one in prompts
            if one.request or (keeps and one.max_tokens)
        },
    )


def by_document(prompts: list[Encoded], most: int) -> list[list[Encoded]]:
    """Up to `most` groups that share no document. Each stratum is dealt evenly among them."""
    documents = dict.fromkeys(prompt.document for prompt in prompts)
    count = min(most, len(documents))
    group = {document: at % count for at, document in enumerate(documents)}
    return [[one for one in prompts if group[one.document] == at] for at in range(count)]
