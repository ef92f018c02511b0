"""A checkpoint's tensors as its files hold them: their sizes from the headers, each on request."""

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from draftgate.errors import InputError
from draftgate.targets.folder import ADAPTER_CONFIG, quantised, weight_names

_FLOATS = {"BF16": torch.bfloat16, "F16": torch.float16, "F32": torch.float32, "F64": torch.float64}


@dataclass(frozen=True, slots=True)
class _Entry:
    file: Path
    kind: str
    count: int


class Stored:
    def __init__(self, model: str | Path, folder: Path) -> None:
        self.model, self._entries = model, dict[str, _Entry]()
        if not (files := [folder / name for name in weight_names(folder)]):
            if (folder / ADAPTER_CONFIG).is_file():
                raise InputError(
                    f"{model} holds an adapter and a config.json, but no safetensors weights to "
                    f"merge it into; remove config.json, and the base that {ADAPTER_CONFIG} names "
                    "is used"
                )
            raise InputError(f"{model} has no safetensors weights; pickled ones are never loaded")
        for path in files:
            self._entries |= _header(model, path)
        counts = Counter[torch.dtype]()
        for name, entry in self._entries.items():
            if entry.kind in _FLOATS:
                counts[_FLOATS[entry.kind]] += entry.count
            elif name.endswith("weight") or entry.kind.startswith("F"):
                raise quantised(model, f"{name} is stored as {entry.kind}")
        self.count = counts.total()
        self.dtype = max(counts, key=counts.__getitem__, default=torch.float32)  # Of most weights.

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def read(self, name: str) -> torch.Tensor:
        """Mapped on its own, so that its memory is given back when it is dropped."""
        with safe_open(self._entries[name].file, "pt") as file:
            return file.get_tensor(name)

    def finite(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.numel() and not all(end.isfinite() for end in tensor.detach().aminmax()):
            raise InputError(
                f"{self.model} has weights that are not finite as "
                f"{str(tensor.dtype).removeprefix('torch.')}, among them {name}"
            )
        return tensor


def _header(model: str | Path, path: Path) -> dict[str, _Entry]:
    if not path.is_file():
        raise InputError(f"{model} lacks the weight file {path.name}")
    try:
        with safe_open(path, "pt") as file:
            parts = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
            return {
                name: _Entry(path, part.get_dtype(), math.prod(part.get_shape()))
                for name, part in parts.items()
            }
    except (SafetensorError, OSError) as error:
        raise InputError(
            f"{model} cannot be loaded: {path.name} is damaged or cut short"
        ) from error
