"""The state layer: the logits that the sampler is fed, against a forward pass with no cache."""

import itertools
import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from transformers import LogitsProcessorList

from draftgate.backends.framework import last_logits
from draftgate.decoding.draft import Draft
from draftgate.decoding.loop import Batch
from draftgate.decoding.options import Options
from draftgate.decoding.streams import SeededStream
from draftgate.stats.regret import Noise
from draftgate.subjects.engine.noise import measure_noise, row_distance
from draftgate.subjects.engine.stochastic.records import StateCheck
from draftgate.subjects.engine.stochastic.reference import warped
from draftgate.subjects.engine.stochastic.replayed import without_stop_strings
from draftgate.targets.protocol import Block, FeatureKind, Target

NEW_TOKENS = 16
_CHAIN, _TREE = (-1, 0, 1), (-1, -1, 0, 1, 1, 4)


class _Scripted(SeededStream):
    """Accepts by a pattern, so that paths of every kind are committed whatever the model thinks."""

    def __init__(self, shift: int) -> None:
        super().__init__(0, "unused")
        pattern = map(int, "0101" "1" "0" "111" "00" "110")  # fmt: skip
        self._answers = itertools.islice(itertools.cycle(pattern), shift, None)

    def happens(self, chance: float) -> bool:
        return bool(next(self._answers))


class _Arbitrary:
    def __init__(self, parents: Sequence[int], vocab_size: int, seed: int) -> None:
        self._parents, self._vocab_size, self._random = parents, vocab_size, random.Random(seed)

    def propose(self, history: Sequence[int], limit: int) -> Draft:
        count = min(len(self._parents), self._vocab_size)
        return Draft(self._random.sample(range(self._vocab_size), count), self._parents[:count])


class _RecordedSession:
    features = None

    def __init__(self, inner: Any, logits: torch.Tensor) -> None:
        self.inner, self.scored = inner, logits
        self.committed = [logits[None].clone()]

    @property
    def length(self) -> int:
        return int(self.inner.length)

    def commit(self, rows: Sequence[int]) -> None:
        self.committed.append(self.scored[list(rows)])
        self.inner.commit(rows)


class _Recorder:
    """The target, keeping the logits of every committed row."""

    def __init__(self, target: Target) -> None:
        self._target, self.info, self.tokenizer = target, target.info, target.tokenizer
        self.generation_config = without_stop_strings(target.generation_config)
        self.sessions: list[_RecordedSession] = []

    def prefill(
        self, prompt: Sequence[int], reserve: int, features: FeatureKind | None = None
    ) -> tuple[_RecordedSession, torch.Tensor]:
        session, logits = self._target.prefill(prompt, reserve)
        self.sessions.append(_RecordedSession(session, logits))
        return self.sessions[-1], logits

    def verify(self, work: Sequence[tuple[_RecordedSession, Block]]) -> list[torch.Tensor]:
        scores = self._target.verify([(session.inner, block) for session, block in work])
        for (session, _), logits in zip(work, scores, strict=True):
            session.scored = logits
        return scores


def reference_noise(model: Any, prompts: Sequence[tuple[str, list[int]]], seed: int) -> list[Noise]:
    """After random tokens, such as this layer commits."""
    draw = torch.Generator().manual_seed(seed)

    def at_random(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        return torch.rand(scores.shape, generator=draw).to(scores)

    settings: dict[str, Any] = {"eos_token_id": None, "stop_strings": None}
    settings["logits_processor"] = LogitsProcessorList([at_random])
    measured = (
        measure_noise(model, None, name, prompt, NEW_TOKENS, settings) for name, prompt in prompts
    )
    return [noise for one in measured for noise in one.noise]


def check_state(
    target: Target,
    reference_model: Any,
    case: str,
    prompts: Sequence[tuple[str, list[int]]],
    options: Options,
    seed: int,
) -> list[StateCheck]:
    """Decode the prompts together: as chains, as trees, or for `batch` as some of each."""
    recorder = _Recorder(target)
    batch, requests = Batch(recorder), []
    for index, (_, prompt) in enumerate(prompts):
        branch = target.info.can_branch and (case == "tree" or (case == "batch" and index % 2))
        request = batch.add(
            prompt,
            max_new_tokens=NEW_TOKENS,
            drafter=_Arbitrary(_TREE if branch else _CHAIN, target.info.vocab_size, seed + index),
            eos_token_id=[],
            temperature=options.temperature,
            top_k=options.top_k,
            top_p=options.top_p,
            seed=seed + index,
        )
        sampler: Any = request.sampler
        sampler.streams = replace(sampler.streams, acceptance=_Scripted(index))
        requests.append(request)
    while batch:
        batch.step()

    rows, results = [], [request.result() for request in requests]
    for (name, prompt), result, session in zip(prompts, results, recorder.sessions, strict=True):
        seen = torch.cat(session.committed).cpu()
        expected = last_logits(reference_model, [*prompt, *result.tokens[:-1]], len(seen))
        expected = expected[:, : seen.shape[1]].cpu()
        laws = [
            [warped(recorder.generation_config, options, row) for row in x]
            for x in (seen, expected)
        ]
        rows.append(
            StateCheck(
                case=case,
                prompt_id=name,
                positions=len(seen),
                accepted=sum(one.accepted for one in result.rounds),
                rewound=sum(one.rewound for one in result.rounds),
                logit_error=max(map(row_distance, seen, expected)),
                total_variation=max(
                    float(abs(a - b).sum()) / 2 for a, b in zip(*laws, strict=True)
                ),
            )
        )
    return rows
