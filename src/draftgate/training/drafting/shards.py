"""Recorded streams of the target, and the safetensors shards that hold them."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from draftgate.drafters.learned.binding import Binding
from draftgate.errors import InputError
from draftgate.ncm.tensor_file import read_tensors, write_tensors

TARGET = "target"  # The `history_model` of streams that the target wrote alone.
LOG = "log"  # That of a shard with logged responses, which the target only read.
_FORMAT, _VERSION = "draftgate-teacher-shard", 1


@dataclass(frozen=True, slots=True, eq=False)
class Stream:
    """Row i of the features is the target's state after token i, so it predicts token i + 1."""

    tokens: Tensor  # [length], the prompt and then the output
    prompt_length: int
    scaled: Tensor  # [length - 1, width], pre-norm features over their row's scale
    scales: Tensor  # [length - 1, 1]
    top_ids: Tensor  # [outputs, k], the target's likeliest tokens at each output position
    top_logits: Tensor  # [outputs, k]
    by_drafter: Tensor  # [outputs], true where a drafter wrote the token
    layers: tuple[int, ...] = ()  # Those whose inputs were recorded too,
    layers_scaled: Tensor | None = None  # as [length - 1, layers, width],
    layers_scales: Tensor | None = None  # with [length - 1, layers, 1].

    def layer_inputs(self, layers: Sequence[int]) -> Tensor:
        """Float32 [length - 1, layers * width]."""
        if self.layers_scaled is None or self.layers_scales is None or {*layers} - {*self.layers}:
            raise InputError(
                f"the teacher data has the inputs of layers {list(self.layers)}, and not of "
                f"{list(layers)}; record it again"
            )
        inputs = self.layers_scaled * self.layers_scales
        if tuple(layers) != self.layers:
            inputs = inputs[:, [self.layers.index(layer) for layer in layers]]
        return inputs.flatten(1)

    @property
    def pre_norm(self) -> Tensor:
        return self.scaled.float() * self.scales

    @property
    def prompt(self) -> list[int]:
        return self.tokens[: self.prompt_length].tolist()

    @property
    def outputs(self) -> Tensor:
        return self.tokens[self.prompt_length :]


@dataclass(frozen=True, slots=True)
class Shard:
    streams: list[Stream]
    binding: Binding
    history_model: str  # TARGET, or the drafter that wrote the tokens marked `by_drafter`.
    sha256: str  # Of the tokens.


def write_shard(path: Path, streams: Sequence[Stream], binding: Binding, history_model: str) -> str:
    """Features and logits are kept in float16. Returns the digest of the tokens."""
    types = {"tokens": torch.int32, "scaled": torch.float16, "scales": torch.float32}
    types |= {"top_ids": torch.int32, "top_logits": torch.float16, "by_drafter": torch.bool}
    if streams[0].layers:
        types |= {"layers_scaled": torch.float16, "layers_scales": torch.float32}
    tensors = {
        name: torch.cat([getattr(stream, name).to(dtype) for stream in streams])
        for name, dtype in types.items()
    }
    digest = hashlib.sha256(tensors["tokens"].numpy().tobytes()).hexdigest()
    header = {
        "binding": asdict(binding),
        "history_model": history_model,
        "sha256": digest,
        "layers": streams[0].layers,
        "lengths": [(stream.prompt_length, len(stream.outputs)) for stream in streams],
    }
    write_tensors(path, _FORMAT, _VERSION, header, tensors)
    return digest


def read_shard(path: Path) -> Shard:
    header, tensors = read_tensors(path, _FORMAT, _VERSION)
    prompts, outputs = zip(*header["lengths"], strict=True)
    lengths = [sum(pair) for pair in header["lengths"]]
    rows = [length - 1 for length in lengths]
    columns = zip(
        tensors["tokens"].long().split(lengths),
        prompts,
        tensors["scaled"].split(rows),
        tensors["scales"].split(rows),
        tensors["top_ids"].split(outputs),
        tensors["top_logits"].split(outputs),
        tensors["by_drafter"].split(outputs),
        strict=True,
    )
    streams = [Stream(*column) for column in columns]
    if layers := tuple(header.get("layers", ())):
        parts = (tensors[name].split(rows) for name in ("layers_scaled", "layers_scales"))
        streams = [
            replace(stream, layers=layers, layers_scaled=scaled, layers_scales=scales)
            for stream, scaled, scales in zip(streams, *parts, strict=True)
        ]
    return Shard(streams, Binding(**header["binding"]), header["history_model"], header["sha256"])
