"""The parts of the target that training borrows: its embedding, final norm and output matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from draftgate.errors import UnsupportedError
from draftgate.targets.protocol import FeatureKind
from draftgate.training.drafting.shards import Stream

_SCALED = 0.25  # A soft cap on the logits changes them by less.


@dataclass(frozen=True, slots=True, eq=False)
class FrozenParts:
    embedding: Tensor  # [vocab, width]
    output: Tensor  # It gives the logits. The same object, if they are tied and not scaled.
    norm: nn.Module

    @classmethod
    def of(cls, model: Any) -> "FrozenParts":
        """From `load_model`'s result, on its device. The rest of the model can then be dropped."""
        embedding, output = model.get_input_embeddings(), model.get_output_embeddings()
        ran: list[tuple[nn.Module, Tensor]] = []
        hooks = [
            module.register_forward_hook(lambda norm, _, states: ran.append((norm, states)))
            for module in model.modules()
            if "Norm" in type(module).__name__
        ]
        with torch.no_grad():
            ids = torch.zeros(1, 2, dtype=torch.long, device=embedding.weight.device)
            logits = model(ids).logits.float()
        for hook in hooks:
            hook.remove()
        if not ran or embedding.weight.shape != output.weight.shape:
            raise UnsupportedError(
                f"no drafter can be trained for a {type(model).__name__}: it needs a final norm, "
                "and an output matrix of its embedding's shape"
            )
        rows, (norm, states) = embedding.weight.detach(), ran[-1]
        readout = rows if output.weight is embedding.weight else output.weight.detach()
        plain = (states @ readout.T).float()
        scale = float((logits * plain).sum() / plain.square().sum())  # Granite's is a quarter.
        return cls(rows, readout * scale if abs(scale - 1) > _SCALED else readout, norm)

    @property
    def device(self) -> torch.device:
        """Where drafters train. Shards stay on the host, and each batch is sent here."""
        return self.embedding.device

    @torch.no_grad()
    def features(self, stream: Stream, kind: FeatureKind) -> Tensor:
        """Float32 [length - 1, width], on the device."""
        if isinstance(kind, tuple):
            return stream.layer_inputs(kind).to(self.device)
        states = stream.pre_norm.to(self.device)
        return states if kind == "pre_norm" else self.norm(states.to(self.embedding.dtype)).float()

    def embed(self, tokens: Sequence[int]) -> Tensor:
        return self.embedding[list(tokens)].float()

    def compact_embedding(self, tokens: Tensor, width: int) -> Tensor:
        """[tokens, width] of unit variance: the leading principal components, then noise.

        On the host, where models are initialised, so that a seed starts alike on every device.
        """
        rows = self.embedding[tokens].float().cpu()
        components = torch.linalg.svd(rows - rows.mean(0), full_matrices=False).U[:, :width]
        noise = torch.randn(len(tokens), width - components.shape[1])
        return torch.cat([components * len(tokens) ** 0.5, noise], 1)
