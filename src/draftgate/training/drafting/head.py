"""Train the feature head on the target's states, and then on its own, as a draft would feed it."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from draftgate.drafters.learned.head import HeadDrafter
from draftgate.drafters.learned.head_model import (
    MATCHED,
    FeatureHead,
    HeadConfig,
    Memory,
    standardised,
)
from draftgate.drafters.learned.vocabulary import commonest
from draftgate.targets.protocol import LastState
from draftgate.training.drafting import unrolling
from draftgate.training.drafting.corpus import Corpus, Examples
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

_PADDING = 64  # Few distinct shapes keep the matrix kernels' cache warm.
_RATE_SCALES = {"match": 10.0, "recency": 5.0, "copy_gain": 2.0}


@dataclass(frozen=True, slots=True, kw_only=True)
class HeadRecipe(Recipe):
    features: LastState = "post_norm"
    vocab_size: int = 4096
    heads: int = 4
    head_size: int = 32
    hidden: int = 512


def train_head(recipe: HeadRecipe, inputs: TrainingInputs) -> TrainedDrafter:
    corpus, parts, seed = Corpus(inputs.shards), inputs.parts, inputs.seed
    with seeded(seed):
        head = new_head(recipe, corpus, parts)
    loss = HeadLoss(head, parts)

    def batch_loss(step: int) -> Tensor:
        return loss(
            corpus.examples(seed, step, recipe.streams, recipe.positions, unrolling.PROMPT_WEIGHT)
        )

    learner = Learner(head.layer, batch_loss, lambda: HeadDrafter(head, "chain"), inputs, recipe)
    return fit(learner, corpus, rate_scales=_RATE_SCALES)


def new_head(recipe: HeadRecipe, corpus: Corpus, parts: FrozenParts) -> FeatureHead:
    (size, width), tied = parts.embedding.shape, parts.output is parts.embedding
    tokens = commonest(corpus.counts, recipe.vocab_size)
    sizes = len(tokens), recipe.heads, recipe.head_size, recipe.hidden
    head = FeatureHead(HeadConfig(recipe.features, size, width, tied, *sizes))
    head.to(parts.device)
    head.tokens.copy_(tokens)
    head.embedding.copy_(parts.embedding)
    if not tied:
        head.output.copy_(parts.output)

    def moments(kind: LastState) -> Tensor:
        streams = corpus.shard(0)
        return _moments(
            torch.cat([parts.features(s, kind)[s.prompt_length - 1 :] for s in streams])
        )

    head.read_moments.copy_(moments(recipe.features))
    head.state_moments.copy_(moments("post_norm"))
    head.embedding_moments.copy_(_moments(parts.embedding[tokens].float()))
    return head


def _moments(rows: Tensor) -> Tensor:
    return torch.stack([rows.mean(0), rows.std(0, correction=0).clamp(min=1e-6)])


class HeadLoss:
    """Soft labels come from the target's own next state, so prompt positions have them too."""

    def __init__(self, head: FeatureHead, parts: FrozenParts) -> None:
        self._head, self._parts = head, parts
        self._weight, self._bias = head.readout(head.tokens)
        self._common = head.tokens.new_full((head.config.target_vocab_size,), -1)
        self._common[head.tokens] = torch.arange(len(head.tokens), device=parts.device)

    def __call__(self, examples: Examples) -> Tensor:
        head, layer, device = self._head, self._head.layer, self._parts.device
        lengths = torch.tensor([len(stream.tokens) for stream in examples.streams])[:, None]
        rows = -(-int(lengths.max()) // _PADDING) * _PADDING
        tokens, lengths = examples.tokens(rows).to(device), lengths.to(device)
        stream = torch.arange(len(lengths), device=device)[:, None]
        wanted = self._states(examples, "post_norm", head.state_moments, rows)
        read = wanted
        if head.config.features != "post_norm":
            read = self._states(examples, head.config.features, head.read_moments, rows)
        weight, bias, slots = self._readout(tokens)
        embedded = head.embed(tokens)
        keys_values = layer.key_value(torch.cat([read, embedded], 2))
        keys_values = keys_values * (torch.arange(rows, device=device) > 0)[:, None]
        keys, values = keys_values.unflatten(2, (2, head.config.heads, -1)).permute(2, 0, 3, 1, 4)
        memory = Memory(keys, values, read.to(keys.dtype))

        # Row i pairs token i with the state before it, so position i is predicted from row i - 1.
        root, real = examples.positions.to(device) - 1, examples.real.to(device)
        states = read[stream, root]
        states = states + unrolling.NOISE * torch.randn_like(states)
        total, reach = torch.zeros((), device=device), torch.zeros(root.shape, device=device)
        for depth in range(unrolling.DEPTHS):
            row = (root + depth).clamp(max=rows - 2)
            real = real & (root + depth + 1 < lengths)
            inputs = torch.cat([states, embedded[stream, row]], 2)
            attention_bias = self._attention_bias(tokens, root, row)
            states, votes = layer.step(layer.products(), inputs, memory, attention_bias)
            truth = wanted[stream, row + 1]
            logits = F.linear(states, weight).float() + bias
            logits.scatter_add_(2, slots[:, None, 1:].expand(-1, row.shape[1], -1), votes[..., 1:])
            log_q = logits.log_softmax(2)
            with torch.no_grad():
                p = (F.linear(truth, weight) + bias).div_(unrolling.LABEL_TEMPERATURE).softmax(2)
            losses = unrolling.STATE_WEIGHT * F.smooth_l1_loss(
                states, truth, reduction="none"
            ).mean(2)
            total = total + unrolling.DEPTH_WEIGHT**depth * masked_mean(
                losses - (p * log_q).sum(2), real
            )

            reach = reach + log_q.detach().gather(2, slots[stream, row + 1, None])[..., 0]
            kept = reach.masked_fill(~real, -torch.inf).topk(-(-row.shape[1] // 2)).indices
            root, real, states, reach = (t[stream, kept] for t in (root, real, states, reach))
        return total

    def _states(self, examples: Examples, kind: LastState, moments: Tensor, rows: int) -> Tensor:
        """[streams, rows, width]: the state before each token."""
        states = moments.new_zeros(len(examples.streams), rows, moments.shape[1])
        for into, stream in zip(states, examples.streams, strict=True):
            into[1 : len(stream.tokens)] = standardised(self._parts.features(stream, kind), moments)
        return states

    def _readout(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Over the common tokens and the batch's own, with the slot of each of `tokens`."""
        slots = self._common[tokens]
        added, places = tokens[slots < 0].unique(return_inverse=True)
        slots[slots < 0] = len(self._bias) + places
        with torch.autocast(tokens.device.type, enabled=False):
            weight, bias = self._head.readout(added)
        spare = -len(added) % _PADDING
        weight = torch.cat([self._weight, F.pad(weight, (0, 0, 0, spare))])
        if torch.is_autocast_enabled(tokens.device.type):
            weight = weight.bfloat16()
        return weight, torch.cat([self._bias, F.pad(bias, (0, spare), value=-1e4)]), slots

    def _attention_bias(self, tokens: Tensor, root: Tensor, row: Tensor) -> Tensor:
        """[streams, heads, nodes, rows]: a node sees the rows up to its root's."""
        layer, rows = self._head.layer, tokens.shape[1]
        padded = F.pad(tokens, (MATCHED, 0), value=-1)
        same = row.new_ones(*row.shape, rows, dtype=torch.bool)
        matched = torch.zeros_like(same, dtype=torch.uint8)
        for back in range(MATCHED):
            start = MATCHED - 1 - back
            same &= (
                padded[:, None, start : start + rows]
                == padded.gather(1, row + start + 1)[..., None]
            )
            matched += same
        distance = root[..., None] + 1 - torch.arange(rows, device=root.device)
        # One product of each pair's traits, whose backward pass is far cheaper than a look-up's.
        traits = [(matched == count).float() for count in range(MATCHED + 1)]
        stacked = torch.stack([*traits, -distance.clamp(min=1).log()], 1)
        stacked[..., 0] = 0
        with torch.autocast(tokens.device.type, enabled=False):
            bias = torch.cat([layer.match, layer.recency[:, None]], 1) @ stacked.flatten(2)
        return bias.unflatten(2, (-1, rows)) + torch.where(distance < 1, -1e4, 0.0)[:, None]
