"""A model as one safetensors file, with its config in the header."""

from dataclasses import asdict
from pathlib import Path

import torch

from draftgate.errors import ConfigError, InputError
from draftgate.ncm.config import CodecConfig, GeneratorConfig
from draftgate.ncm.model import NextConceptModel
from draftgate.ncm.tensor_file import read_tensors, write_tensors

_FORMAT, _VERSION = "draftgate-ncm", 1


def save_model(model: NextConceptModel, path: Path) -> None:
    header = {"codec": asdict(model.codec.config), "generator": asdict(model.generator.config)}
    write_tensors(path, _FORMAT, _VERSION, header, model.state_dict())


def load_model(path: Path, device: torch.device | str = "cpu") -> NextConceptModel:
    """The model in float32, ready to generate."""
    header, tensors = read_tensors(path, _FORMAT, _VERSION)
    try:
        codec = CodecConfig(**header["codec"] | {"levels": tuple(header["codec"]["levels"])})
        model = NextConceptModel(codec, GeneratorConfig(**header["generator"]))
    except (KeyError, TypeError, ConfigError) as error:
        raise InputError(f"{path} has a bad model config: {error}") from error
    shapes = {(name, tensor.shape) for name, tensor in tensors.items()}
    wanted = {(name, tensor.shape) for name, tensor in model.state_dict().items()}
    if shapes != wanted:
        raise InputError(f"{path} does not match its own config at {min(shapes ^ wanted)[0]}.")
    model.load_state_dict(tensors)
    return model.to(device)
