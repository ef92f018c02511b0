"""All that a run needs to go on after a kill, as one safetensors file."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from draftgate.errors import ConfigError
from draftgate.ncm.tensor_file import read_tensors, write_tensors

_FORMAT, _VERSION = "draftgate-training-state", 1


@dataclass(frozen=True, slots=True)
class CurvePoint:
    step: int
    metric: str
    value: float


@dataclass(slots=True)
class RunState:
    model: nn.Module
    optimizer: torch.optim.Optimizer
    device: torch.device
    identity: Mapping[str, Any]  # JSON values that a resumed run must repeat.
    step: int = 0
    elapsed_s: float = 0.0
    curve: list[CurvePoint] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)  # Since the last evaluation.
    best_step: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        groups = {"model": self.model.state_dict(), "best": self.best_weights}
        groups["random"] = {"cpu": torch.get_rng_state()}
        if self.device.type != "cpu":
            groups["random"]["device"] = self._device_module().get_rng_state(self.device)
        for index, moments in self.optimizer.state_dict()["state"].items():
            groups[str(index)] = moments
        header = {
            "identity": self.identity,
            "step": self.step,
            "elapsed_s": self.elapsed_s,
            "curve": [astuple(point) for point in self.curve],
            "losses": self.losses,
            "best_step": self.best_step,
        }
        tensors = {
            f"{group}/{name}": tensor for group in groups for name, tensor in groups[group].items()
        }
        write_tensors(path, _FORMAT, _VERSION, header, tensors)

    def restore(self, path: Path) -> None:
        header, tensors = read_tensors(path, _FORMAT, _VERSION)
        changed = [
            key for key in self.identity if header["identity"].get(key) != self.identity[key]
        ]
        if changed:
            raise ConfigError(
                f"{path} belongs to a run with another {', '.join(changed)}. "
                "Train into a new folder, or delete that file."
            )
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            group, name = key.split("/", 1)
            groups[group][name] = tensor.clone()  # Freshly aligned, like the tensor it replaces.
        self.model.load_state_dict(groups["model"])
        moments = {int(group): groups[group] for group in groups if group.isdigit()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        torch.set_rng_state(groups["random"]["cpu"])
        if self.device.type != "cpu":
            self._device_module().set_rng_state(groups["random"]["device"], self.device)
        self.step, self.elapsed_s = header["step"], header["elapsed_s"]
        self.curve = [CurvePoint(*point) for point in header["curve"]]
        self.losses = header["losses"]
        self.best_step, self.best_weights = header["best_step"], groups["best"]

    def _device_module(self) -> Any:
        return torch.get_device_module(self.device)
