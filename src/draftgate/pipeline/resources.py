"""What a job asks of a cluster. A profile's `default-resources` and `set-resources` come first."""

import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from draftgate.errors import DraftgateError
from draftgate.evidence.records import Input, Spec
from draftgate.host.machine import device_of
from draftgate.pipeline.plan import Plan
from draftgate.pipeline.sizes import model_size
from draftgate.targets.choices import Dtype

_LEAST_MB = 8000  # For any job that runs a model.
_BESIDE_WEIGHTS_MB = 4000  # Libraries, caches and logits.
_ON_THE_CPU = re.compile(r"(-ngl|gpu-layers)[ =]0\b|(-dev|--device)[ =](none|cpu)\b")
_PARALLEL = re.compile(r"(?:-[tpd]p|[-_]parallel[-_]size|-[tpd]p-size)[ =](\d+)")
_BYTES_EACH = {"bfloat16": 2, "float16": 2, "float64": 8}


@dataclass(frozen=True, slots=True)
class Request:
    threads: int = 1
    runtime_min: int = 30
    mem_mb: int = 2000
    exclusive: bool = False
    gpus: int = 0


def request_of(plan: Plan, rule: str) -> Request:
    """The most that any job of the rule needs. A job that outlasts its time resumes next run."""
    specs = [spec for name, spec in plan.specs.items() if name.partition(".")[0] == rule]
    if not any({"torch", "httpx2"} & spec.ingredients.libraries.keys() for spec in specs):
        return Request()
    return Request(
        threads=max(spec.threads for spec in specs),
        runtime_min=240,
        mem_mb=max(_mem_mb(spec, plan.config.target.dtype) for spec in specs),
        exclusive=any(spec.timed for spec in specs),
        gpus=max(map(_gpus, specs)),
    )


def _mem_mb(spec: Spec, dtype: Dtype) -> int:
    """Our engine's copy of the weights and the reference's. On a GPU, one passes through."""
    copies = 1.25 if _gpus(spec) else 2.25
    bytes_each = _BYTES_EACH.get(dtype, 4)
    weights = sum(_parameters(one) for one in spec.inputs.values() if one.kind == "checkpoint")
    return max(_LEAST_MB, _BESIDE_WEIGHTS_MB + round(copies * weights * bytes_each / 1e6))


@functools.cache
def _parameters(model: Input) -> float:
    try:
        size = model_size(model)
    except (DraftgateError, OSError):  # The job that loads it says what is wrong.
        return 0
    return size.parameters + size.idle_parameters


def _gpus(spec: Spec) -> int:
    """Slurm numbers a job's GPUs from 0, so `cuda:1` needs two."""
    if "servers" in spec.ingredients.settings:
        return max(map(_gpus_of_server, spec.ingredients.settings["servers"].values()))
    kind, _, index = (device_of(spec.ingredients.settings) or "").partition(":")
    return int(index or 0) + 1 if kind == "cuda" else 0


def _gpus_of_server(server: dict[str, Any]) -> int:
    """Unless its command says that it runs on the CPU. Left without one, it would do so unseen."""
    line = " ".join(filter(None, [server["command"], server["flags"]]))
    if not line or _ON_THE_CPU.search(line):
        return 0
    return math.prod(int(size) for size in _PARALLEL.findall(line))


def requests(plan: Plan, defaults: Any) -> dict[str, Callable[..., Any]]:
    """A rule's `resources:`, but for those that Snakemake's `--default-resources` gives."""
    given: Any = defaults or {}

    def slurm_extra(
        wildcards: Any, input: Any, attempt: int, threads: int, rulename: str, async_run: Any
    ) -> str | None:
        context = {"input": input, "attempt": attempt, "threads": threads, "async_run": async_run}
        flags = ["--exclusive"] if request_of(plan, rulename).exclusive else []
        if "slurm_extra" in given:
            own = given["slurm_extra"].evaluate(wildcards, rulename=rulename, **context)
            flags.insert(0, own.value)
        return " ".join(filter(None, flags)) or None

    found: dict[str, Callable[..., Any]] = {"slurm_extra": slurm_extra}
    if "runtime" not in given:
        found["runtime"] = lambda wildcards, rulename: request_of(plan, rulename).runtime_min
    if not given or given.get("mem_mb").raw in (None, given.DEFAULTS["full"]["mem"]):
        found["mem_mb"] = lambda wildcards, rulename: request_of(plan, rulename).mem_mb
    if "gpu" not in given and "gres" not in given:  # The Slurm plugin refuses the two together.
        found["gpu"] = lambda wildcards, rulename: request_of(plan, rulename).gpus or None
    return found
