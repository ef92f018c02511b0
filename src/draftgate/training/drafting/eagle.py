"""Train an EAGLE-3 head, unrolled on its own outputs as a draft would feed it.

A pilot has a thousandth of the text that published heads have. So the head starts from a linear
fit, keeps the target's output matrix, and learns the target's next state beside its next token.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from draftgate.drafters.learned.eagle import EagleDrafter
from draftgate.drafters.learned.eagle_model import EagleConfig, EagleModel
from draftgate.drafters.learned.vocabulary import commonest
from draftgate.errors import InputError
from draftgate.training.drafting import unrolling
from draftgate.training.drafting.corpus import Corpus, Examples
from draftgate.training.drafting.eagle_start import Scales, start_from_linear_fit
from draftgate.training.drafting.fit import (
    Learner,
    Recipe,
    TrainedDrafter,
    TrainingInputs,
    fit,
    masked_mean,
    seeded,
)
from draftgate.training.drafting.frozen import FrozenParts

_LOSS_TOKENS = 2048
_EXPANSION = 2  # The MLP's size over the target's width.
_HEAD_DIM, _ROPE_THETA, _CONTEXT = 128, 1e8, 1 << 17  # So slow a turn leaves room to match.
_SPAN = 1.5  # The most that all heads together may span, over the width.


@dataclass(frozen=True, slots=True, kw_only=True)
class EagleRecipe(Recipe):
    vocab_size: int = 16384


def train_eagle(recipe: EagleRecipe, inputs: TrainingInputs) -> TrainedDrafter:
    corpus, parts, seed = Corpus(inputs.shards), inputs.parts, inputs.seed
    with seeded(seed):
        model = _new_model(recipe, corpus, parts)
        scales = start_from_linear_fit(model, corpus.shard(0), corpus.shared[0], parts)
    loss = EagleLoss(model, scales, parts, commonest(corpus.counts, _LOSS_TOKENS))

    def batch_loss(step: int) -> Tensor:
        return loss(
            corpus.examples(seed, step, recipe.streams, recipe.positions, unrolling.PROMPT_WEIGHT)
        )

    def drafter() -> EagleDrafter:
        plain = copy.deepcopy(model).requires_grad_(False)
        plain.fc.weight /= scales.features
        return EagleDrafter(plain, parts.embed, "chain")

    return fit(Learner(model, batch_loss, drafter, inputs, recipe), corpus)


def _new_model(recipe: EagleRecipe, corpus: Corpus, parts: FrozenParts) -> EagleModel:
    if not (layers := corpus.shard(0)[0].layers):
        raise InputError("an EAGLE-3 head needs teacher data with the inputs of three layers")
    tokens = commonest(corpus.counts, recipe.vocab_size).sort().values
    size, width = parts.embedding.shape
    return untrained_head(layers, size, width, tokens).to(parts.device)


def untrained_head(layers: Sequence[int], size: int, width: int, tokens: Tensor) -> EagleModel:
    """For a target of that vocabulary size and width. It can draft these `tokens`."""
    head_dim = min(_HEAD_DIM, width // 4 * 2)
    # The framework's config insists that the heads divide the width.
    heads = max(
        count for count in range(1, int(_SPAN * width) // head_dim + 1) if width % count == 0
    )
    config = EagleConfig(
        layers=list(layers),
        target_vocab_size=size,
        target_width=width,
        vocab_size=len(tokens),
        width=width,
        heads=heads,
        kv_heads=heads,
        head_dim=head_dim,
        hidden=_EXPANSION * width,
        rope={"rope_type": "default", "rope_theta": _ROPE_THETA},
        context=_CONTEXT,
        norm_eps=1e-6,
    )
    model = EagleModel(config)
    model.d2t.copy_(tokens - torch.arange(len(tokens)))
    return model


class EagleLoss:
    """Soft labels come from the target's own next state, so prompt positions have them too."""

    def __init__(
        self, model: EagleModel, scales: Scales, parts: FrozenParts, common: Tensor
    ) -> None:
        """The loss is taken over the `common` tokens and the batch's own, to save time."""
        self._model, self._scales, self._parts = model, scales, parts
        self._rotary = model.config.rotary(parts.device)
        self._common = common.to(parts.device)

    def __call__(self, examples: Examples) -> Tensor:
        model, scales, device = self._model, self._scales, self._parts.device
        streams = examples.streams
        counts = torch.tensor([len(stream.tokens) - 1 for stream in streams], device=device)
        starts, longest = (counts.cumsum(0) - counts)[:, None], int(counts.max())
        turns = self._rotary.table(longest + unrolling.DEPTHS)

        # All streams' rows lie end to end. Row j of a stream predicts the state of its row j + 1.
        layers = tuple(model.config.layers)
        features = torch.cat([self._parts.features(one, layers) for one in streams])
        truths = torch.cat([self._parts.features(one, "post_norm") for one in streams])
        following = torch.cat([one.tokens[1:] for one in streams]).to(device)
        places = torch.cat([torch.arange(len(one.tokens) - 1) for one in streams]).to(device)
        features = features / scales.features
        embedded = self._parts.embedding[following].float()
        readout = self._parts.output[torch.cat([self._common, following]).unique()] * scales.states
        states = model.fc(features + unrolling.NOISE * torch.randn_like(features))
        committed = model.enter(states, embedded)
        columns = torch.arange(longest, device=device)
        memory = model.keys_values(committed.inputs, turns[places])
        keys, values = memory[(starts + columns).clamp(max=len(memory) - 1)].permute(2, 0, 3, 1, 4)

        root, real = (examples.positions.to(device) - 2).clamp(min=0), examples.real.to(device)
        stream, states = torch.arange(len(streams), device=device)[:, None], states[starts + root]
        own = memory.new_zeros(*root.shape, 0, *memory.shape[1:])  # Each node's draft ancestors.
        total, reach = torch.zeros((), device=device), torch.zeros(root.shape, device=device)
        for depth in range(unrolling.DEPTHS):
            real = real & (root + depth + 1 < counts[:, None])
            row = (starts + root + depth).clamp(max=len(truths) - 2)
            residual, inputs = model.enter(states, embedded[row])
            if depth:
                own = torch.cat(
                    [own, model.keys_values(inputs, turns[root + depth])[:, :, None]], 2
                )
            queries = model.queries(inputs, turns[root + depth])
            attended = _attend(queries, keys, values, columns <= root[..., None], own)
            states, truth = model.leave(residual, attended), truths[row + 1] / scales.states
            log_q = F.linear(model.norm(states), readout).float().log_softmax(2)
            with torch.no_grad():
                p = F.linear(truth, readout).float().div_(unrolling.LABEL_TEMPERATURE).softmax(2)
            losses = unrolling.STATE_WEIGHT * F.smooth_l1_loss(
                states, truth, reduction="none"
            ).mean(2)
            total = total + unrolling.DEPTH_WEIGHT**depth * masked_mean(
                losses - (p * log_q).sum(2), real
            )

            reach = reach + log_q.detach().gather(2, p.argmax(2, keepdim=True))[..., 0]
            kept = reach.masked_fill(~real, -torch.inf).topk(-(-root.shape[1] // 2)).indices
            root, real, states, reach, own = (
                part[stream, kept] for part in (root, real, states, reach, own)
            )
        return total


def _attend(queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor, own: Tensor) -> Tensor:
    """A node sees the committed rows that are `visible`, and its `own` line of drafts.

    `queries` and the result are [streams, nodes, heads, size]; `keys` and `values` [streams,
    heads, rows, size]; and `own` [streams, nodes, depth, 2, heads, size].
    """
    queries, (own_keys, own_values) = queries * queries.shape[-1] ** -0.5, own.unbind(3)
    scores = (queries.transpose(1, 2) @ keys.mT).masked_fill(~visible[:, None], -torch.inf)
    own_scores = (queries[:, :, None] * own_keys).sum(-1).permute(0, 3, 1, 2)
    weights = torch.cat([scores.float(), own_scores], -1).softmax(-1)
    shared, private = weights.split([scores.shape[-1], own.shape[2]], -1)
    mixed = (private.permute(0, 2, 3, 1)[..., None] * own_values).sum(2)
    return mixed + (shared @ values).transpose(1, 2)
