"""The one trainer: seeded, budgeted in steps, and resumable, on a CPU to the same bits."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor, nn

from draftgate.decoding.clock import now_ms
from draftgate.errors import ConfigError, DraftgateError, TimeLimitError
from draftgate.host.progress import say, track
from draftgate.training.schedule import Schedule
from draftgate.training.state import CurvePoint, RunState

_GRADIENT_NORM = 1.0
_MOST_LOSSES = 100  # Of single batches, evenly spread, for the curve.


class TrainingAbortedError(DraftgateError):
    """The run stopped short of its steps, so it has no result."""


class _OverTimeError(TrainingAbortedError, TimeLimitError):
    pass


class Task(Protocol):
    """Keeps no state outside `model`, and draws only from torch's global generators."""

    @property
    def model(self) -> nn.Module: ...

    def loss(self, step: int) -> Tensor:
        """The loss on one batch. Steps count from 1."""

    def evaluate(self) -> Mapping[str, float]:
        """Called in evaluation mode and without gradients. Its random draws are undone."""


@dataclass(frozen=True, slots=True)
class TrainingRun:
    curve: tuple[CurvePoint, ...]  # batch_loss, train_loss, learning_rate and the task's metrics
    kept_step: int  # The step whose weights the model now has.
    elapsed_s: float  # Over all resumes, without the work that a kill lost.


def train(
    task: Task,
    schedule: Schedule,
    state_path: Path,
    *,
    seed: int,
    identity: str,
    keep_best: str | None = None,
    rate_scales: Mapping[str, float] | None = None,
) -> TrainingRun:
    """Train `task.model` in place with AdamW, going on from `state_path` if it exists.

    `identity` describes the model and data: a state saved under another one is refused. The
    model ends with its last weights, or with the latest of those that had the highest
    `keep_best` metric. `rate_scales` multiplies the rate of parameters by the start of their name.
    """
    model, scales = task.model, dict(rate_scales or {})
    device = next(model.parameters()).device
    settings = asdict(schedule) | {"seed": seed, "model or data": identity, "device": device.type}
    settings |= {"keep_best": keep_best, "rate_scales": scales}
    del settings["time_limit_s"]  # It decides no weight, so a resume may raise it.
    state = RunState(model, _optimizer(model, schedule, scales), device, settings)
    label = state_path.name.partition(".")[0]

    with _own_random_state(device):
        torch.manual_seed(seed)
        if state_path.exists():
            state.restore(state_path)
            say(label, f"resuming after step {state.step}")
        began_ms = now_ms(str(device)) - 1e3 * state.elapsed_s
        for _ in track(range(state.step, schedule.steps), label):
            if state.elapsed_s > schedule.time_limit_s:
                state.save(state_path)
                raise _OverTimeError(
                    f"Training {label} passed its limit of {schedule.time_limit_s:g} s at step "
                    f"{state.step} of {schedule.steps}. Raise time_limit_s, or lower steps."
                )
            _step(task, state, schedule)
            due = state.step % schedule.evaluate_every == 0 or state.step == schedule.steps
            metrics = _evaluate(task, state, schedule, keep_best) if due else {}
            state.elapsed_s = (now_ms(str(device)) - began_ms) / 1e3
            if due:
                state.save(state_path)
                values = ", ".join(f"{name} {value:.4g}" for name, value in metrics.items())
                say(label, f"{state.step}/{schedule.steps}, {state.elapsed_s:.0f} s, {values}")

    if state.best_weights:
        model.load_state_dict(state.best_weights)
    model.zero_grad()
    model.eval()
    return TrainingRun(tuple(state.curve), state.best_step or state.step, state.elapsed_s)


def _step(task: Task, state: RunState, schedule: Schedule) -> None:
    state.step += 1
    for group in state.optimizer.param_groups:
        group["lr"] = group["rate_scale"] * schedule.rate_at(state.step)
    state.model.train()
    state.optimizer.zero_grad()
    with torch.autocast(state.device.type, torch.bfloat16, schedule.precision == "bfloat16"):
        loss = task.loss(state.step)
    loss.backward()
    norm = nn.utils.clip_grad_norm_(state.model.parameters(), _GRADIENT_NORM)
    state.losses.append(loss.item())
    if not math.isfinite(state.losses[-1] + norm.item()):
        raise TrainingAbortedError(f"Training diverged at step {state.step}. Lower learning_rate.")
    state.optimizer.step()
    if state.step % -(-schedule.steps // _MOST_LOSSES) == 0:
        state.curve.append(CurvePoint(state.step, "batch_loss", state.losses[-1]))


def _evaluate(
    task: Task, state: RunState, schedule: Schedule, keep_best: str | None
) -> dict[str, float]:
    state.model.eval()
    with torch.no_grad(), _own_random_state(state.device):
        metrics = {
            "train_loss": statistics.fmean(state.losses),
            "learning_rate": schedule.rate_at(state.step),
            **task.evaluate(),
        }
    if keep_best is not None:
        if keep_best not in metrics:
            raise ConfigError(f"keep_best is {keep_best!r}, but the metrics are {list(metrics)}.")
        if not any(p.metric == keep_best and p.value > metrics[keep_best] for p in state.curve):
            state.best_step = state.step
            state.best_weights = {name: t.clone() for name, t in state.model.state_dict().items()}
    state.curve += [CurvePoint(state.step, name, float(value)) for name, value in metrics.items()]
    state.losses.clear()
    return metrics


def _optimizer(
    model: nn.Module, schedule: Schedule, rate_scales: Mapping[str, float]
) -> torch.optim.Optimizer:
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    for start in rate_scales:
        if not any(name.startswith(start) for name in trained):
            raise ConfigError(f"rate_scales names {start!r}, but no trained parameter starts so.")
    groups = defaultdict(list)
    for name, parameter in trained.items():
        scale = math.prod(value for start, value in rate_scales.items() if name.startswith(start))
        groups[scale, schedule.weight_decay if parameter.ndim > 1 else 0.0].append(parameter)
    return torch.optim.AdamW(
        [
            {"params": parameters, "rate_scale": scale, "weight_decay": decay}
            for (scale, decay), parameters in groups.items()
        ],
        betas=(0.9, 0.95),
        fused=True,
    )


def _own_random_state(device: torch.device) -> AbstractContextManager[None]:
    if device.type == "cpu":
        return torch.random.fork_rng(devices=[])
    return torch.random.fork_rng([device], device_type=device.type)
