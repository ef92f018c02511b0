"""Merge a LoRA adapter into its base model, through peft."""

import contextlib
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from draftgate.errors import InputError, UnsupportedError
from draftgate.targets.folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS, json_object


def has_adapter(model: str | Path, folder: Path) -> bool:
    """Refuses one that cannot be merged."""
    if not (folder / ADAPTER_CONFIG).is_file():
        return False
    if (kind := json_object(folder / ADAPTER_CONFIG).get("peft_type")) != "LORA":
        raise UnsupportedError(
            f"{model} holds an adapter of type {kind}, and only LoRA is merged; merge it into "
            "its base model yourself, and give that folder"
        )
    if not (folder / ADAPTER_WEIGHTS).is_file():
        raise InputError(
            f"{model} holds a LoRA adapter without {ADAPTER_WEIGHTS}; pickles are never loaded"
        )
    return True


@contextlib.contextmanager
def without_adapter(folder: Path) -> Iterator[Path]:
    """The folder less its adapter, which the framework would otherwise attach unchecked."""
    if not (folder / ADAPTER_CONFIG).is_file():
        yield folder
        return
    with tempfile.TemporaryDirectory() as view:
        for path in folder.iterdir():
            if path.name != ADAPTER_CONFIG:
                Path(view, path.name).symlink_to(path.absolute())
        yield Path(view)


def merged(model: str | Path, folder: Path, base: Any) -> Any:
    from peft import PeftConfig, PeftModel

    try:
        with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
            adapted = PeftModel(base, PeftConfig.from_pretrained(str(folder)))
            loaded = adapted.load_adapter(str(folder), "default", torch_device=str(base.device))
            _untie(base)
            whole = adapted.merge_and_unload()
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # peft and torch each have errors of their own.
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"the LoRA adapter in {model} cannot be merged: {cause}") from error
    for keys, fault in (
        (loaded.missing_keys, "lacks weights"),
        (loaded.unexpected_keys, "has tensors that merging would drop"),
    ):
        if keys:
            raise InputError(f"the LoRA adapter in {model} {fault}, among them {min(keys)}")
    return whole


def _untie(model: Any) -> None:
    """A change to the embedding must not reach a head that shared its weights, nor the reverse."""
    ends = model.get_output_embeddings(), model.get_input_embeddings()
    head, embedding = (getattr(end, "base_layer", end) for end in ends)
    if (head, embedding) != ends and head.weight is embedding.weight:
        head.weight = torch.nn.Parameter(head.weight.detach().clone())
        model.config.tie_word_embeddings = False
