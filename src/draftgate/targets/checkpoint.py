"""Load a checkpoint as the framework does, with no remote code, no pickles and nothing dropped."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig
from transformers.utils import logging

from draftgate.errors import ConfigError, InputError, UnsupportedError
from draftgate.targets.adapter import has_adapter, merged, without_adapter
from draftgate.targets.choices import DTYPES
from draftgate.targets.folder import check_folder, refuse_quantised
from draftgate.targets.mapped import MAPPED_TYPES, can_map, map_matrices, restore_matrices
from draftgate.targets.room import available_device, refuse_too_large
from draftgate.targets.sources import TINY, base_folder, local_folder
from draftgate.targets.stored import Stored
from draftgate.targets.tiny import tiny_config, tiny_model, tiny_tokenizer

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "tokenizer_config.json")
# Tensors that no text output depends on: old files' constant masks, and other modalities.
_UNUSED = re.compile(
    r"\.(masked_bias|causal_mask|attn\.bias|attention\.bias)$"
    r"|^(model\.)?(vision_\w+|visual|audio_\w+|multi_modal_projector)\."
)


def load_config(model: str | Path, revision: str | None = None) -> Any:
    if model == TINY:
        return tiny_config()
    config = _read(model, AutoConfig, _folders(model, revision, weights=False)[1])
    if config.is_encoder_decoder:
        raise UnsupportedError(
            f"{model} is an encoder-decoder ({config.model_type}); draftgate needs a causal LM"
        )
    return config


def load_tokenizer(model: str | Path, revision: str | None = None) -> Any:
    """None if the checkpoint has no tokenizer files. An adapter's come before its base's."""
    if model == TINY:
        return tiny_tokenizer()
    folder = local_folder(model, revision, weights=False)
    if not _has_tokenizer(folder):
        folder = base_folder(folder, weights=False)
    tokenizer = _read(model, AutoTokenizer, folder) if _has_tokenizer(folder) else None
    legacy = folder / "chat_template.json"  # Only the framework's processors read this one.
    if tokenizer is not None and not tokenizer.chat_template and legacy.is_file():
        try:
            tokenizer.chat_template = json.loads(legacy.read_bytes())["chat_template"]
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{legacy} holds no chat template: {error!r}") from error
    return tokenizer


def load_model(
    model: str | Path, revision: str | None = None, dtype: Any = "float32", device: Any = "cpu"
) -> Any:
    """A new instance of the untouched model, in evaluation mode."""
    if model == TINY:
        return tiny_model(_precision(dtype)).to(available_device(device))
    return Checkpoint.open(model, revision, dtype, device).whole()


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """A checkpoint that has passed every check that needs no weight, and how it is to be run."""

    name: str | Path
    folder: Path
    base: Path  # Another folder only for an adapter that was saved alone.
    config: Any
    stored: Stored
    adapted: bool
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def open(cls, model: str | Path, revision: str | None, dtype: Any, device: Any) -> "Checkpoint":
        precision, place = _precision(dtype), available_device(device)
        config = load_config(model, revision)
        folder, base = _folders(model, revision, weights=True)
        refuse_quantised(model, base)
        stored, adapted = Stored(model, base), has_adapter(model, folder)
        return cls(model, folder, base, config, stored, adapted, precision, place)

    @property
    def whole_bytes(self) -> int:
        return self.stored.count * self.dtype.itemsize

    @property
    def mappable(self) -> bool:
        return not self.adapted and self.config.model_type in MAPPED_TYPES

    def require(self, needed_bytes: int, what: str = "one copy of its weights") -> None:
        refuse_too_large(self.name, needed_bytes, what, self.device)

    def mapped(self) -> Any | None:
        """The model with its matrices still in their files, if it is of a kind that allows it."""
        if not self.mappable:
            return None
        model = self._by_the_framework(self.stored.dtype, torch.device("cpu"))
        if not can_map(model, self.stored):
            return None
        return map_matrices(model, self.stored, self.dtype, self.device)

    def whole(self) -> Any:
        self.require(self.whole_bytes)
        if self.device.type == "cpu" and (model := self.mapped()) is not None:
            return restore_matrices(model)
        model = self._by_the_framework(self.dtype, self.device)
        if self.adapted:
            model = merged(self.name, self.folder, model).eval().requires_grad_(False)
        for name, weight in model.named_parameters():
            self.stored.finite(name, weight)
        return model

    def _by_the_framework(self, dtype: torch.dtype, device: torch.device) -> Any:
        options = {"dtype": dtype, "use_safetensors": True, "output_loading_info": True}
        if device.type != "cpu":  # Straight to the device, with the kernels that it picks for it.
            options["device_map"] = {"": device}
        own = (
            one for one in (self.folder, self.base) if (one / "generation_config.json").is_file()
        )
        folder = next(own, None)  # The model's loader would skip a damaged one.
        generation = folder and _read(self.name, GenerationConfig, folder)
        model, info = _read(self.name, AutoModelForCausalLM, self.base, **options)
        if info["missing_keys"]:  # The framework would fill them with random numbers.
            raise InputError(f"{self.name} lacks weights, among them {min(info['missing_keys'])}")
        if dropped := [name for name in info["unexpected_keys"] if not _UNUSED.search(name)]:
            raise UnsupportedError(
                f"{self.name} has tensors that {type(model).__name__} has no place for, among them "
                f"{min(dropped)} (of {len(dropped)}), so loading would give another model. Mend "
                "config.json, remove them, or study the server that runs it (docs/get-a-verdict.md)"
            )
        if folder not in (None, self.base):
            model.generation_config = generation
        return model.eval().requires_grad_(False)


def _folders(model: str | Path, revision: str | None, *, weights: bool) -> tuple[Path, Path]:
    check_folder(model, folder := local_folder(model, revision, weights=weights), weights=weights)
    if (base := base_folder(folder, weights=weights)) != folder:
        check_folder(base, base, weights=weights)
    return folder, base


def _has_tokenizer(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _TOKENIZER_FILES)


def _read(model: str | Path, loader: Any, folder: Path, **options: Any) -> Any:
    bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        with without_adapter(folder) as plain:
            return loader.from_pretrained(plain, trust_remote_code=False, **options)
    except Exception as error:  # Each file format has errors of its own.
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise InputError(f"{model} cannot be loaded: {cause}") from error
    finally:
        if bars:
            logging.enable_progress_bar()


def _precision(dtype: Any) -> torch.dtype:
    if (name := str(dtype).removeprefix("torch.")) not in DTYPES:
        raise ConfigError(f"dtype must be one of {', '.join(DTYPES)}, not {dtype!r}")
    return getattr(torch, name)
