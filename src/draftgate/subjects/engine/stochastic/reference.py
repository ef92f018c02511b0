"""The law to be kept: the framework's own warpers in float64, not the loop's transform."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from transformers.generation import logits_process as hf

from draftgate.decoding.options import Options
from draftgate.decoding.processors import logits_processors, process
from draftgate.decoding.streams import Law


def processed(
    config: Any,
    options: Options,
    prompt: Sequence[int],
    output: Sequence[int],
    logits: torch.Tensor,
) -> torch.Tensor:
    """The logits after the checkpoint's processors. `options.eos_token_id` must be a list."""
    ends: Any = options.eos_token_id
    processors = logits_processors(config, prompt, options.max_new_tokens, ends, "cpu")
    return process(processors, [*prompt, *output], logits.float().cpu())


def warped(config: Any, options: Options, logits: torch.Tensor) -> Law:
    warpers = [hf.TemperatureLogitsWarper(float(options.temperature))]
    if top_k := config.top_k if options.top_k is None else options.top_k:
        warpers.append(hf.TopKLogitsWarper(top_k))
    top_p = config.top_p if options.top_p is None else options.top_p
    if top_p is not None and top_p < 1:
        warpers.append(partial(_nucleus, hf.TopPLogitsWarper(top_p)))
    if config.min_p:
        warpers.append(hf.MinPLogitsWarper(config.min_p))
    return process(warpers, [], logits.double().cpu()).softmax(-1).numpy()


def _nucleus(warper: Any, ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    """The framework leaves ties at the edge to an unstable sort. Here the highest ids stay."""
    kept: torch.Tensor = warper(ids, scores)
    edge = kept[kept.isfinite()].min()
    tied, count = (scores[0] == edge).nonzero()[:, 0], int((kept == edge).sum())
    kept[0, tied[:-count]], kept[0, tied[-count:]] = -torch.inf, edge
    return kept
