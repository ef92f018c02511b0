"""The sizes of a study's model and prompts, as far as they can be known before any work."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from draftgate.errors import InputError
from draftgate.evidence.records import Input
from draftgate.pipeline.project import PROJECT
from draftgate.settings.workload import WorkloadSettings
from draftgate.targets.sources import TINY, local_folder
from draftgate.workloads.read import read_prompts
from draftgate.workloads.shipped import shipped_prompts

_LETTERS_A_TOKEN, _TEMPLATE_TOKENS = 3.5, 30


@dataclass(frozen=True, slots=True)
class ModelSize:
    parameters: float
    layers: int
    width: int
    bytes_each: int  # As the checkpoint stores them.


@dataclass(frozen=True, slots=True)
class PromptSizes:
    documents: list[int]  # In each stratum of the file.
    per_document: float  # Prompts.
    tokens: float  # Of a mean prompt.

    def prompts(self, documents: float | None, share: float) -> float:
        """If each stratum gives so many documents, from a split that has this share of them."""
        most = documents or math.inf
        return self.per_document * sum(min(most, round(share * n)) for n in self.documents)


def model_size(target: Input) -> ModelSize:
    if target.location == TINY:
        return ModelSize(parameters=3e4, layers=2, width=32, bytes_each=4)
    folder = local_folder(target.location, target.revision, weights=False)
    try:
        whole = json.loads((folder / "config.json").read_bytes())
        config = whole | whole.get("text_config", {})
        width = _first(config, "hidden_size", "n_embd", "d_model")
        layers = _first(config, "num_hidden_layers", "n_layer")
        shared = config.get("num_key_value_heads", 1) / config.get("num_attention_heads", 1)
        inner = config.get("intermediate_size") or 8 * width / 3
        layer = width * (2 * width * (1 + shared) + 3 * inner)
        half = "16" in str(config.get("dtype") or config.get("torch_dtype"))
        return ModelSize(layers * layer + config["vocab_size"] * width, layers, width, 4 - 2 * half)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError("the model's config.json does not give its size") from error


def _first(config: dict[str, Any], *names: str) -> int:
    return int(config[next((name for name in names if name in config), names[0])])


def prompt_sizes(settings: WorkloadSettings) -> PromptSizes:
    if settings.path:
        prompts = read_prompts(Path(settings.path).expanduser(), fields={**settings.fields})  # type: ignore[dict-item]
    else:
        prompts = shipped_prompts(PROJECT / "data")
    strata = defaultdict(set)
    for prompt in prompts:
        strata[prompt.stratum].add(prompt.document)
    documents = [len(own) for own in strata.values()]
    letters = (sum(len(message["content"]) for message in one.messages) for one in prompts)
    tokens = fmean(min(n / _LETTERS_A_TOKEN, settings.max_prompt_tokens) for n in letters)
    return PromptSizes(documents, len(prompts) / sum(documents), tokens + _TEMPLATE_TOKENS)
