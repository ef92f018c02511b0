"""The frozen prompts, as later stages read them."""

import hashlib
import json
from dataclasses import dataclass

from draftgate.evidence.view import Evidence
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
    seen: dict[str, int] = {}
    ranked = []
    for prompt in prompts:
        seen[prompt.stratum] = seen.get(prompt.stratum, 0) + 1
        ranked.append((seen[prompt.stratum], prompt))
    return [prompt for _, prompt in sorted(ranked, key=lambda pair: pair[0])]
