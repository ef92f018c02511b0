"""An EAGLE-3 head as others publish it: a folder with a config and one file of weights.

Two layouts are read: the flat one of EAGLE and SpecForge, and that of speculators. The flat one is
written, since vLLM, SGLang and llama.cpp all read it.
"""

import json
import logging
import pickle
import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor
from transformers import AutoConfig

from draftgate.drafters.learned.base import Calibration
from draftgate.drafters.learned.eagle import EagleDrafter
from draftgate.drafters.learned.eagle_model import EagleConfig, EagleModel, default_layers
from draftgate.errors import ConfigError, InputError, UnsupportedError
from draftgate.targets.folder import PICKLED_WEIGHTS, WEIGHTS, check_folder, is_head, json_object
from draftgate.targets.fused.weights import STATIC_ROPE
from draftgate.targets.protocol import Target, anatomy_of
from draftgate.targets.sources import hub_id

_LAYER_IDS, _CALIBRATIONS = "eagle_aux_hidden_state_layer_ids", "draftgate_calibrations"
_SWITCHES = ("norm_before_fc", "fc_norm", "norm_before_residual", "norm_output")
_UNUSED = re.compile(r"t2d|verifier_.*|.*rotary_emb\..*")
_EMBEDDING = "embed_tokens.weight"


def read_head(
    folder: Path, target: Target, name: str, *, any_target: bool = False
) -> tuple[EagleModel, list[Calibration]]:
    """On the target's device. `name` is the head's, for messages."""
    check_folder(name, folder)
    if not is_head(folder):
        raise UnsupportedError(
            f"{name} is no EAGLE-3 head: its config has no draft_vocab_size. A smaller language "
            'model drafts as load_drafter("assistant", target, model=...)'
        )
    given = json_object(folder / "config.json")
    if not any_target:
        _refuse_by_name(given, target, name)
    tensors = _tensors(folder, name)
    try:
        config = _config(given, tensors, anatomy_of(target).layers, name)
        calibrations = [Calibration(**values) for values in given.get(_CALIBRATIONS, ())]
    except (
        KeyError,
        TypeError,
        ValueError,
        AttributeError,
        StrictDataclassError,
        ConfigError,
    ) as error:
        raise InputError(
            f"the config of {name} describes no head: {' '.join(str(error).split())}"
        ) from error
    _refuse_by_shape(config, target, name)
    with torch.device("meta"):
        model = EagleModel(config)
    if config.vocab_size == config.target_vocab_size:
        tensors.setdefault("d2t", torch.zeros(config.vocab_size))
    _refuse_misfits(model.state_dict(), tensors, name)
    kinds = {"d2t": torch.long, _EMBEDDING: None}  # The embedding is large, and stays as it is.
    tensors = {key: one.to(dtype=kinds.get(key, torch.float32)) for key, one in tensors.items()}
    model.load_state_dict(tensors, assign=True)
    if not 0 <= model.tokens.min() <= model.tokens.max() < config.target_vocab_size:
        raise InputError(f"the d2t of {name} leads outside the vocabulary; it must hold offsets")
    return model.to(target.info.device).eval().requires_grad_(False), calibrations


def write_head(folder: Path, drafter: EagleDrafter) -> None:
    """Of a head that was trained here, which has none of the optional parts."""
    model: EagleModel = drafter.model
    config, tensors = model.config, {key: one.cpu() for key, one in model.state_dict().items()}
    embedding = drafter.embed(range(config.target_vocab_size)).cpu()
    narrow = embedding.bfloat16()
    tensors[_EMBEDDING] = narrow if torch.equal(narrow.float(), embedding) else embedding
    tensors["t2d"] = torch.isin(torch.arange(config.target_vocab_size), model.tokens.cpu())
    (folder / WEIGHTS).write_bytes(save(tensors, {"format": "pt"}))
    described = {
        "architectures": ["LlamaForCausalLMEagle3"],
        "model_type": "llama",
        "num_hidden_layers": 1,
        "hidden_size": config.width,
        "intermediate_size": config.hidden,
        "hidden_act": "silu",
        "num_attention_heads": config.heads,
        "num_key_value_heads": config.kv_heads,
        "head_dim": config.head_dim,
        "rms_norm_eps": config.norm_eps,
        "rope_theta": config.rope["rope_theta"],
        "max_position_embeddings": config.context,
        "vocab_size": config.target_vocab_size,
        "draft_vocab_size": config.vocab_size,
        "tie_word_embeddings": False,
        _LAYER_IDS: config.layers,
        "eagle_config": {
            _LAYER_IDS: [layer - 1 for layer in config.layers],
            "use_aux_hidden_state": True,
        },
        _CALIBRATIONS: [asdict(one) for one in drafter.calibrations],
    }
    (folder / "config.json").write_text(json.dumps(described, indent=1) + "\n")


def _tensors(folder: Path, name: str) -> dict[str, Tensor]:
    try:
        if (folder / WEIGHTS).is_file():
            stored = load_file(folder / WEIGHTS)
        else:
            stored = torch.load(folder / PICKLED_WEIGHTS, "cpu", weights_only=True)
        renamed = {re.sub(r"^(model\.)?layers\.0\.", "midlayer.", k): v for k, v in stored.items()}
    except FileNotFoundError as error:
        raise InputError(f"{name} has neither {WEIGHTS} nor {PICKLED_WEIGHTS}") from error
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, OSError) as error:
        raise InputError(f"the weights of {name} are cut short, or are not tensors") from error
    return {key: one for key, one in renamed.items() if not _UNUSED.fullmatch(key)}


def _config(
    given: Mapping[str, Any], tensors: Mapping[str, Tensor], target_layers: int, name: str
) -> EagleConfig:
    own = dict(given.get("transformer_layer_config") or given)
    layer = AutoConfig.for_model(own.pop("model_type", "llama"), **own)
    rope, kind = layer.rope_parameters, given.get("speculators_model_type", "eagle3")
    lacking = {
        f"the {kind} method": kind != "eagle3",
        f"{layer.num_hidden_layers} layers": layer.num_hidden_layers != 1,
        f"the {layer.hidden_act} activation": layer.hidden_act != "silu",
        "sliding-window attention": "sliding_attention" in (own.get("layer_types") or ()),
        f"{rope['rope_type']} RoPE": rope["rope_type"] not in STATIC_ROPE,
        "partial RoPE": rope.get("partial_rotary_factor", 1.0) != 1.0,
    }
    if feature := next(filter(lacking.get, lacking), None):
        raise UnsupportedError(f"{name} has {feature}, which draftgate's EAGLE-3 head does not")
    # SpecForge and SGLang count the layers whose outputs are read, and all others the inputs.
    outputs = (given.get("eagle_config") or {}).get(_LAYER_IDS) or ()
    of_sglang, of_others = [one + 1 for one in outputs], given.get(_LAYER_IDS)
    layers = of_others or of_sglang or default_layers(target_layers)
    if of_sglang and of_sglang != [*(of_others or default_layers(target_layers))]:
        logging.getLogger(__name__).warning(
            "%s: we read the inputs of layers %s. SGLang would read %s, and vLLM and llama.cpp %s",
            *(name, [*layers], of_sglang, [*(of_others or default_layers(target_layers))]),
        )
    return EagleConfig(
        layers=list(layers),
        target_vocab_size=layer.vocab_size,
        target_width=given.get("target_hidden_size") or layer.hidden_size,
        vocab_size=given["draft_vocab_size"] or layer.vocab_size,
        width=layer.hidden_size,
        heads=layer.num_attention_heads,
        kv_heads=layer.num_key_value_heads,
        head_dim=getattr(layer, "head_dim", None) or layer.hidden_size // layer.num_attention_heads,
        hidden=layer.intermediate_size,
        rope=dict(rope),
        context=layer.max_position_embeddings,
        norm_eps=layer.rms_norm_eps,
        own_embedding=_EMBEDDING in tensors,
        attention_bias="midlayer.self_attn.q_proj.bias" in tensors,
        qk_norm="midlayer.self_attn.q_norm.weight" in tensors,
        **{switch: bool(given.get(switch)) for switch in _SWITCHES},
    )


def _refuse_by_name(given: Mapping[str, Any], target: Target, name: str) -> None:
    """A folder's name says little, and one model may be published by several owners."""
    verifier = (given.get("speculators_config") or {}).get("verifier") or {}
    made_for, ours = hub_id(verifier.get("name_or_path") or ""), hub_id(anatomy_of(target).source)
    if made_for and ours and made_for.split("/")[1].casefold() != ours.split("/")[1].casefold():
        raise UnsupportedError(
            f"{name} was trained for {made_for}, and the target is {ours}. If that is a copy or a "
            "fine-tune of it, try the head with any_target=True"
        )


def _refuse_by_shape(config: EagleConfig, target: Target, name: str) -> None:
    anatomy, tokens = anatomy_of(target), target.info.vocab_size
    widths = {config.target_width} | (set() if config.own_embedding else {config.width})
    if widths != {anatomy.width} or config.target_vocab_size != tokens:
        raise UnsupportedError(
            f"{name} was trained for another target, of width {config.target_width} with "
            f"{config.target_vocab_size} tokens; {hub_id(anatomy.source) or 'this one'} has width "
            f"{anatomy.width} and {tokens} tokens"
        )
    anatomy.require(config.layers)


def _refuse_misfits(wanted: Mapping[str, Tensor], found: Mapping[str, Tensor], name: str) -> None:
    for key in sorted(wanted.keys() | found.keys()):
        expected, there = (
            "none" if key not in one else list(one[key].shape) for one in (wanted, found)
        )
        if expected != there:
            raise InputError(
                f"{name} does not match its own config: {key} should be {expected}, and is {there}"
            )
