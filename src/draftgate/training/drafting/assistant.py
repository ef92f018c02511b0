"""Train the small autoregressive assistant on the target's top logits."""

from dataclasses import dataclass

import torch
from torch import Tensor

from draftgate.drafters.learned.assistant import AssistantConfig, SmallAssistant, SmallModel
from draftgate.drafters.learned.vocabulary import reduced, slot_table
from draftgate.training.drafting.corpus import Corpus
from draftgate.training.drafting.fit import (
    Learner,
    Recipe,
    TrainedDrafter,
    TrainingInputs,
    fit,
    masked_mean,
    seeded,
)
from draftgate.training.drafting.unrolling import LABEL_TEMPERATURE

_PADDING = 32


@dataclass(frozen=True, slots=True, kw_only=True)
class AssistantRecipe(Recipe):
    vocab_size: int = 4096
    width: int = 128
    heads: int = 2
    layers: int = 2


def train_assistant(recipe: AssistantRecipe, inputs: TrainingInputs) -> TrainedDrafter:
    corpus, parts, seed = Corpus(inputs.shards), inputs.parts, inputs.seed
    tokens, size = reduced(corpus.counts, recipe.vocab_size), corpus.binding.vocab_size
    table = slot_table(tokens, size)
    with seeded(seed):
        sizes = len(tokens), recipe.width, recipe.heads, recipe.layers
        model = SmallModel(AssistantConfig(size, *sizes))
        model.tokens.copy_(tokens)
        model.llama.lm_head.weight[1:] = 0.05 * parts.compact_embedding(tokens[1:], recipe.width)
    device = parts.device
    model.to(device)

    def loss(step: int) -> Tensor:
        examples = corpus.examples(seed, step, recipe.streams, recipe.positions)
        length = -(-int(examples.positions.max()) // _PADDING) * _PADDING
        hidden = model.llama.model(table[examples.tokens(length)].to(device), use_cache=False)[0]
        hidden = hidden[torch.arange(len(hidden))[:, None], examples.positions - 1]
        ids, logits = [], []
        for stream, positions in zip(examples.streams, examples.positions, strict=True):
            outputs = (positions - stream.prompt_length).clamp(min=0)
            ids.append(stream.top_ids[outputs])
            logits.append(stream.top_logits[outputs].float())
        slots = table[torch.stack(ids)].to(device)
        log_q = model.llama.lm_head(hidden).float().log_softmax(2).gather(2, slots)
        p = (torch.stack(logits).to(device) / LABEL_TEMPERATURE).softmax(2)
        return masked_mean(-(p * log_q).sum(2), examples.real.to(device))

    learner = Learner(model, loss, lambda: SmallAssistant(model, "chain"), inputs, recipe)
    return fit(learner, corpus)
