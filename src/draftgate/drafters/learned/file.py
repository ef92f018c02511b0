"""A learned drafter as one safetensors file, with its config and its target in the header."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from draftgate.drafters.learned.assistant import AssistantConfig, SmallAssistant, SmallModel
from draftgate.drafters.learned.base import Calibration, LearnedDrafter
from draftgate.drafters.learned.binding import Binding
from draftgate.drafters.learned.eagle import EagleDrafter
from draftgate.drafters.learned.eagle_model import EagleConfig, EagleModel
from draftgate.drafters.learned.head import HeadDrafter
from draftgate.drafters.learned.head_model import FeatureHead, HeadConfig
from draftgate.drafters.learned.ncm import NcmConfig, NcmDrafter, TextNcm
from draftgate.errors import ConfigError, InputError
from draftgate.evidence.hashing import file_hash
from draftgate.ncm.tensor_file import read_tensors, write_tensors
from draftgate.targets.protocol import Target, anatomy_of

_FORMAT, _VERSION = "draftgate-drafter", 1
_KINDS: dict[str, tuple[Any, Any, Any]] = {
    EagleDrafter.name: (EagleConfig, EagleModel, EagleDrafter),
    HeadDrafter.name: (HeadConfig, FeatureHead, HeadDrafter),
    SmallAssistant.name: (AssistantConfig, SmallModel, SmallAssistant),
    NcmDrafter.name: (NcmConfig, TextNcm, NcmDrafter),
}


def save_learned(
    drafter: LearnedDrafter, binding: Binding, history_models: Sequence[str], path: Path
) -> None:
    header = {
        "kind": drafter.name,
        "config": asdict(drafter.model.config),
        "calibrations": [asdict(calibration) for calibration in drafter.calibrations],
        "binding": asdict(binding),
        "history_models": list(history_models),
    }
    write_tensors(path, _FORMAT, _VERSION, header, drafter.model.state_dict())


def load_learned(path: str | os.PathLike[str], target: Target, **options: Any) -> LearnedDrafter:
    """The drafter in this file, if it was trained for `target`, on that target's device.

    The one option is `shape`.
    """
    if unknown := options.keys() - {"shape"}:
        raise ConfigError(f"a learned drafter has no option {min(unknown)}; it takes shape")
    if not hasattr(target, "verify"):
        raise ConfigError(f"a learned drafter needs a target from load_target, not {target!r}")
    path = Path(path).expanduser()
    header, tensors = read_tensors(path, _FORMAT, _VERSION)
    try:
        config_class, model_class, drafter_class = _KINDS[header["kind"]]
        binding = Binding(**header["binding"])
        calibrations = [Calibration(**values) for values in header["calibrations"]]
        with torch.random.fork_rng(devices=[]):
            model = model_class(config_class(**header["config"]))
        model.load_state_dict(tensors)
    except (KeyError, TypeError, RuntimeError, ConfigError) as error:
        raise InputError(f"{path} does not match its own config; train it again") from error
    binding.require(Binding.of(target), path)
    model.to(target.info.device).eval().requires_grad_(False)
    if drafter_class is EagleDrafter:
        options["embed"] = anatomy_of(target).embed
    drafter: LearnedDrafter = drafter_class(model, calibrations=calibrations, **options)
    drafter.identity = f"{drafter.name}:{file_hash(path)[:16]}"
    return drafter
