"""The law to be kept: the framework's own warpers in float64, not the loop's transform."""

from collections.abc import Sequence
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
        warpers.append(hf.TopPLogitsWarper(top_p))
    if config.min_p:
        warpers.append(hf.MinPLogitsWarper(config.min_p))
    return process(warpers, [], logits.double().cpu()).softmax(-1).numpy()
