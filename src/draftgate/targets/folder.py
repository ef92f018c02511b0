"""The files of a checkpoint's folder that loading reads, and what they alone can rule out."""

import contextlib
import json
from pathlib import Path
from typing import Any

from draftgate.errors import InputError, UnsupportedError, refuse_lfs_pointer

TEXT_PATTERNS = ("*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken")
WEIGHTS, ADAPTER_WEIGHTS = "model.safetensors", "adapter_model.safetensors"
PICKLED_WEIGHTS = "pytorch_model.bin"  # Read only for a draft head, as many come no other way.
INDEX = f"{WEIGHTS}.index.json"
ADAPTER_CONFIG = "adapter_config.json"
_MORE_TEMPLATES = "additional_chat_templates/*.jinja"
_HEAD_KEYS = ("draft_vocab_size", "speculators_model_type")
_QUANTISERS = {"hf_quant_config.json": "ModelOpt", "quantize_config.json": "GPTQ"}


def checkpoint_files(folder: Path, *, weights: bool = True) -> list[Path]:
    """The files that loading may read."""
    found = {path for pattern in (*TEXT_PATTERNS, _MORE_TEMPLATES) for path in folder.glob(pattern)}
    if weights:
        found |= {folder / name for name in (*weight_names(folder), ADAPTER_WEIGHTS)}
        if lacks_head_weights(folder):
            found.add(folder / PICKLED_WEIGHTS)
    return sorted(filter(Path.is_file, found))


def is_head(folder: Path) -> bool:
    """Whether it holds a draft head, and no language model."""
    return not json_object(folder / "config.json").keys().isdisjoint(_HEAD_KEYS)


def lacks_head_weights(folder: Path) -> bool:
    return is_head(folder) and not (folder / WEIGHTS).is_file()


def weight_names(folder: Path) -> list[str]:
    """The weight files that the framework would choose, whether or not they are there."""
    name = json_object(folder / "config.json").get("transformers_weights") or WEIGHTS
    if name == WEIGHTS and not (folder / name).is_file():
        name = INDEX
    if not str(name).endswith(".json"):
        return [str(name)]
    shards = json_object(folder / name).get("weight_map")
    return sorted({*map(str, shards.values())}) if isinstance(shards, dict) else []


def check_folder(model: str | Path, folder: Path, *, weights: bool = True) -> None:
    """Refuse what would fail without naming the cause."""
    if not any((folder / name).is_file() for name in ("config.json", ADAPTER_CONFIG)):
        raise InputError(f"{model} has no config.json, so it is not a transformers checkpoint")
    for path in checkpoint_files(folder, weights=weights):
        with contextlib.suppress(OSError), path.open("rb") as file:  # The loader reports that.
            refuse_lfs_pointer(path, file.read(64))


def refuse_quantised(model: str | Path, folder: Path) -> None:
    config = json_object(folder / "config.json")
    for part in (config, config.get("text_config")):
        for key in ("quantization_config", "compression_config", "quantization"):
            if isinstance(part, dict) and isinstance(asked := part.get(key), dict) and asked:
                raise quantised(model, asked.get("quant_method") or f"{key} in config.json")
    for name, tool in _QUANTISERS.items():
        if (folder / name).is_file():
            raise quantised(model, f"{tool}, by its {name}")


def quantised(model: str | Path, how: str) -> UnsupportedError:
    return UnsupportedError(
        f"{model} is quantised ({how}), and our own engine runs only unquantised weights. To "
        "measure it as you deploy it, study the server that runs it: set server.dialect and "
        "server.ordinary.command (docs/get-a-verdict.md)"
    )


def json_object(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    if not path.is_file():
        return {}
    refuse_lfs_pointer(path, content := path.read_bytes())
    try:
        found = json.loads(content)
    except ValueError as error:
        raise InputError(f"{path} cannot be loaded: it is not valid JSON ({error})") from error
    if not isinstance(found, dict):
        raise InputError(f"{path} cannot be loaded: it holds no JSON object")
    return found
