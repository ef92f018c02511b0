"""Exact speculative decoding, and the evidence on whether it pays.

Only the names in `__all__` are public. Each is imported on first use, so that reading the
Snakefile never imports torch.
"""

import contextlib
import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from draftgate.decoding.draft import Draft
    from draftgate.decoding.loop import Batch, generate, stream
    from draftgate.drafters.function import FunctionDrafter
    from draftgate.drafters.load import load_drafter
    from draftgate.drafters.lookup import PromptLookup
    from draftgate.errors import DraftgateError
    from draftgate.targets.load import load_target
    from draftgate.workloads.read import read_prompts

# Read once, when the hub's client is first imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def _before_fork() -> None:
    if "torch" in sys.modules:
        from draftgate.host.threads import end_openmp_threads

        end_openmp_threads()


os.register_at_fork(before=_before_fork)

_HOMES = {
    "Batch": "decoding.loop",
    "Draft": "decoding.draft",
    "DraftgateError": "errors",
    "FunctionDrafter": "drafters.function",
    "PromptLookup": "drafters.lookup",
    "generate": "decoding.loop",
    "load_drafter": "drafters.load",
    "load_target": "targets.load",
    "read_prompts": "workloads.read",
    "stream": "decoding.loop",
}

__all__ = [
    "Batch",
    "Draft",
    "DraftgateError",
    "FunctionDrafter",
    "PromptLookup",
    "generate",
    "load_drafter",
    "load_target",
    "read_prompts",
    "stream",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'draftgate' has no attribute {name!r}")
    if name in ("load_target", "load_drafter"):  # The hub's client reads its folder on import.
        from draftgate.host.folders import redirect_caches

        with contextlib.suppress(OSError):
            redirect_caches()
    found = getattr(importlib.import_module(f"draftgate.{_HOMES[name]}"), name)
    if name == "load_target":  # That import brought torch, whichever engine is to run.
        from draftgate.host.threads import fit_torch_to_quota

        fit_torch_to_quota()
    return found
