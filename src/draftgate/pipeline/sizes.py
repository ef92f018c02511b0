"""The size of a study's model, as far as it can be known before any work."""

import json
from dataclasses import dataclass
from typing import Any

from draftgate.errors import InputError
from draftgate.evidence.records import Input
from draftgate.targets.sources import TINY, base_folder, local_folder

_EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts")


@dataclass(frozen=True, slots=True)
class ModelSize:
    parameters: float
    layers: int
    width: int
    bytes_each: int  # As the checkpoint stores them.
    idle_parameters: float = 0  # Held in memory as well: other experts, an untied embedding.


def model_size(target: Input) -> ModelSize:
    if target.location == TINY:
        return ModelSize(parameters=3e4, layers=2, width=32, bytes_each=4)
    folder = local_folder(target.location, target.revision, weights=False)
    folder = base_folder(folder, weights=False)  # Merging an adapter adds no weights.
    try:
        whole = json.loads((folder / "config.json").read_bytes())
        config = whole | whole.get("text_config", {})
        width = _first(config, "hidden_size", "n_embd", "d_model")
        layers = _first(config, "num_hidden_layers", "n_layer")
        shared = config.get("num_key_value_heads", 1) / config.get("num_attention_heads", 1)
        inner = config.get("intermediate_size") or 8 * width / 3
        layer = width * (2 * width * (1 + shared) + 3 * inner)
        half = "16" in str(config.get("dtype") or config.get("torch_dtype"))
        table = config["vocab_size"] * width
        experts = next((config[name] for name in _EXPERTS if config.get(name)), 1)
        all_inner = max(experts * (config.get("moe_intermediate_size") or inner), inner)
        untied = config.get("tie_word_embeddings") is False
        return ModelSize(
            parameters=layers * layer + table,
            layers=layers,
            width=width,
            bytes_each=2 if half else 4,
            idle_parameters=layers * 3 * width * (all_inner - inner) + (table if untied else 0),
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError("the model's config.json does not give its size") from error


def _first(config: dict[str, Any], *names: str) -> int:
    return int(config[next((name for name in names if name in config), names[0])])
