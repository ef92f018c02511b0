"""The frozen prompts, as later stages read them."""

import hashlib
import itertools
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from draftgate.backends.protocol import Query, Sampling
from draftgate.evidence.view import Evidence
from draftgate.settings.decoding import DecodingSettings
from draftgate.workloads.records import Prompt


@dataclass(frozen=True, slots=True)
class Encoded:
    prompt_id: str
    split: str
    stratum: str
    document: str
    tokens: list[int]

    def seed(self, *parts: int) -> int:
        """Its own sampling seed, whatever else is in the workload."""
        return int.from_bytes(hashlib.sha256(repr((self.prompt_id, parts)).encode()).digest()[:7])

    def query(self, decoding: DecodingSettings, *seed: int) -> Query:
        return Query(self.tokens, decoding.max_new_tokens, sampling_of(decoding), self.seed(*seed))


def sampling_of(decoding: DecodingSettings) -> Sampling:
    return Sampling(**decoding.model_dump(exclude={"max_new_tokens"}))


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


def one_of_each_stratum_first(prompts: list[Encoded]) -> list[Encoded]:
    places = defaultdict[str, Iterator[int]](itertools.count)
    return sorted(prompts, key=lambda prompt: next(places[prompt.stratum]))
