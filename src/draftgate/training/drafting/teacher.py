"""Teacher data: the frozen target's greedy outputs, with its features and top logits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from draftgate.decoding.clock import now_ms
from draftgate.decoding.draft import (
    AnyDrafter,
    Proposer,
    as_draft,
    drafter_name,
    features_of,
    start,
)
from draftgate.decoding.loop import Batch
from draftgate.drafters.learned.binding import Binding
from draftgate.errors import ConfigError
from draftgate.host.progress import track
from draftgate.targets.protocol import Block, FeatureKind, Target, anatomy_of
from draftgate.training.drafting.shards import LOG, TARGET, Stream, write_shard

_TOP_K = 8
_READ_ROWS = 256  # Of a logged response, in one pass. Each has a whole row of logits.
_JUDGED_TOKENS = 768  # Of logged responses. Their agreement is then known to about 2%.
_OWN_TEMPERATURE = 0.7  # At 1, the greedy text of another model would pass too.
_ROLLOUT_EVERY, _ROLLOUT_TOKENS = 16, 4  # The drafter writes the last 4 of every 16 tokens.


@dataclass(frozen=True, slots=True)
class ShardCost:
    prompts: int
    prompt_tokens: int
    output_tokens: int
    drafter_tokens: int  # Of the output tokens, those that `history_model` wrote.
    history_model: str
    seconds: float
    file_bytes: int
    tokens_sha256: str


def teach_shard(
    target: Target,
    prompts: Sequence[Sequence[int]],
    path: Path,
    *,
    max_new_tokens: int,
    batch: int = 24,
    rollout: AnyDrafter | None = None,
    layers: Sequence[int] = (),
    logged: Sequence[tuple[Sequence[int], Sequence[int]]] = (),
) -> ShardCost:
    """Record the target's answers to `prompts` as one shard, written whole or not at all.

    With a `rollout` drafter the histories are on-policy: at intervals its draft goes into the
    output unverified, and the target goes on from there. The inputs of `layers` are kept too.
    `logged` has more prompts, each with a response that the target reads and does not write.
    """
    began_ms = now_ms(target.info.device)
    streams = [_read(target, *pair, layers) for pair in track(logged, "logged")] if logged else []
    if prompts or not logged:
        streams += record(
            target,
            prompts,
            max_new_tokens=max_new_tokens,
            batch=batch,
            rollout=rollout,
            layers=layers,
        )
    author = LOG if logged else TARGET
    if rollout is not None:
        author = getattr(rollout, "identity", drafter_name(rollout))
    digest = write_shard(path, streams, Binding.of(target), author)
    return ShardCost(
        prompts=len(streams),
        prompt_tokens=sum(stream.prompt_length for stream in streams),
        output_tokens=sum(len(stream.outputs) for stream in streams),
        drafter_tokens=sum(int(stream.by_drafter.sum()) for stream in streams),
        history_model=author,
        seconds=(now_ms(target.info.device) - began_ms) / 1e3,
        file_bytes=path.stat().st_size,
        tokens_sha256=digest,
    )


def record(
    target: Target,
    prompts: Sequence[Sequence[int]],
    *,
    max_new_tokens: int,
    batch: int = 24,
    rollout: AnyDrafter | None = None,
    layers: Sequence[int] = (),
) -> list[Stream]:
    """The streams in the host's memory, with float32 features. `batch` requests run at a time."""
    if not prompts:
        raise ConfigError("teacher data needs at least one prompt")
    if features_of(rollout):
        raise ConfigError("a rollout drafter must work from tokens alone")
    recorder = _Recorder(target, rollout, layers)
    running, requests = Batch(recorder), list[Any]()

    def run_down_to(count: int) -> None:
        while len(running) > count:
            if not running.step():  # A fault is raised now, not after all the other prompts.
                for request in (request for request in requests if request.stop_reason):
                    request.result()

    for prompt in track(prompts, "teacher"):
        requests.append(running.add(prompt, max_new_tokens=max_new_tokens))
        running.step()
        run_down_to(batch - 1)
    run_down_to(0)
    outputs = [request.result().tokens for request in requests]
    return [tape.stream(tokens) for tape, tokens in zip(recorder.tapes, outputs, strict=True)]


def could_have_written(
    target: Target, logged: Sequence[tuple[Sequence[int], Sequence[int]]]
) -> bool:
    """Whether the responses take the target's likeliest token as often as its own samples would.

    That is among its top tokens, less two standard errors. First tokens are also judged
    alone: a log may leave out the thought or the call with which an answer began.
    """
    terms, judged = list[Tensor](), 0
    for prompt, response in logged:
        stream = _read(target, prompt, response, ())
        chances = (stream.top_logits.float() / _OWN_TEMPERATURE).softmax(-1)[:, 0]
        taken = (stream.top_ids[:, 0] == stream.outputs).float()
        terms.append(torch.stack([taken - chances, chances * (1 - chances)], 1))
        if (judged := judged + len(response)) >= _JUDGED_TOKENS:
            break
    parts = (terms, [own[:1] for own in terms]) if terms else ()
    sums = (torch.cat(part).sum(0).tolist() for part in parts)
    return all(surplus >= -2 * math.sqrt(variance) for surplus, variance in sums)


def _read(
    target: Target, prompt: Sequence[int], response: Sequence[int], layers: Sequence[int]
) -> Stream:
    """The target's states and top logits along a response that is given."""
    recorder = _Recorder(target, None, layers)
    session, _ = recorder.prefill(prompt, len(response))
    for at in range(0, len(response) - 1, _READ_ROWS):
        block = Block.chain(response[:-1][at : at + _READ_ROWS])
        recorder.verify([(session, block)])
        session.commit(range(len(block.tokens)))
    return recorder.tapes[0].stream(list(response))


def _scaled(features: Tensor) -> tuple[Tensor, Tensor]:
    """By a power of two, so that scaling rounds nothing."""
    scales = features.abs().amax(-1, keepdim=True).clamp(min=1e-6).log2().ceil().exp2()
    return features / scales, scales


@dataclass(slots=True)
class _Tape:
    history: list[int]
    prompt_length: int
    proposer: Proposer | None
    layers: tuple[int, ...]
    features: list[Tensor] = field(default_factory=list)
    tops: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    by_drafter: list[bool] = field(default_factory=list)
    forced: list[int] = field(default_factory=list)

    def note(self, features: Tensor, logits: Tensor) -> None:
        """`logits` is [rows, vocab]. Where it is the drafter's turn, they are made to agree."""
        values, ids = logits.topk(min(_TOP_K, logits.shape[1]))
        self.features.append(features.cpu())
        self.tops.append((ids.cpu(), values.cpu()))
        turn = len(self.by_drafter) % _ROLLOUT_EVERY == _ROLLOUT_EVERY - _ROLLOUT_TOKENS
        if turn and self.proposer is not None:
            draft = as_draft(self.proposer.propose(self.history, _ROLLOUT_TOKENS))
            self.forced = list(draft.best_chain().tokens)
        self.by_drafter += [bool(self.forced)] * len(logits)
        if self.forced:
            logits[0, self.forced.pop(0)] = 1e9

    def stream(self, outputs: list[int]) -> Stream:
        features = torch.cat(self.features).unflatten(1, (len(self.layers) + 1, -1))
        self.features.clear()
        ids, logits = (torch.cat(column) for column in zip(*self.tops, strict=True))
        tokens = torch.tensor(self.history[: self.prompt_length] + outputs)
        marks = torch.tensor(self.by_drafter)
        stream = Stream(tokens, self.prompt_length, *_scaled(features[:, -1]), ids, logits, marks)
        if not self.layers:
            return stream
        scaled, scales = _scaled(features[:, :-1])
        return replace(stream, layers=self.layers, layers_scaled=scaled, layers_scales=scales)


class _Recorder:
    """The target as the loop sees it, keeping what passes through."""

    def __init__(self, target: Target, rollout: AnyDrafter | None, layers: Sequence[int]) -> None:
        self._target, self._rollout, self._layers = target, rollout, tuple(layers)
        self._kind: FeatureKind = (*layers, anatomy_of(target).layers) if layers else "pre_norm"
        self.info, self.tokenizer = target.info, target.tokenizer
        self.generation_config = target.generation_config
        self.tapes: list[_Tape] = []
        self._tape_of: dict[int, _Tape] = {}  # By the id of its session.

    def prefill(
        self, prompt: Sequence[int], reserve: int, features: FeatureKind | None = None
    ) -> tuple[Any, Tensor]:
        session: Any
        session, logits = self._target.prefill(prompt, reserve, self._kind)
        proposer = None if self._rollout is None else start(self._rollout, prompt)
        tape = self._tape_of[id(session)] = _Tape(list(prompt), len(prompt), proposer, self._layers)
        self.tapes.append(tape)
        tape.note(session.features, logits[None])
        return session, logits

    def verify(self, work: Sequence[tuple[Any, Block]]) -> list[Tensor]:
        scores = self._target.verify(work)
        if self._rollout is not None:
            scores = [logits.clone() for logits in scores]  # An engine's may be read-only.
        for (session, block), logits in zip(work, scores, strict=True):
            tape = self._tape_of[id(session)]
            tape.history += block.tokens
            tape.note(session.features, logits)
        return scores
