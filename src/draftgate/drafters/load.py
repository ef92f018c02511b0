"""A shipped drafter by its name, a trained one by its file, or another by its folder or hub id."""

import importlib
import inspect
import os
from pathlib import Path
from typing import Any

from draftgate.decoding.draft import AnyDrafter
from draftgate.errors import ConfigError
from draftgate.targets.protocol import Target
from draftgate.targets.sources import hub_id

# Imported on use, so that a job's source digest covers only the drafters that it runs.
_CLASSES = {
    "lookup": "PromptLookup",
    "suffix": "SuffixLookup",
    "ngram": "NgramDrafter",
    "recycling": "TokenRecycling",
    "assistant": "Assistant",
    "auto": "Auto",
    "eagle3": "Eagle3",
}


def load_drafter(name: str | os.PathLike[str], target: Target, **options: Any) -> AnyDrafter:
    """Build the drafter called `name`, or load a trained one's file or an exported folder.

    `name` may also be the folder or the hub id of a published EAGLE-3 head. Options go to its
    class. `auto` also takes `adaptive` and `costs`.
    """
    is_name = isinstance(name, str) and name in _CLASSES
    if not is_name and isinstance(name, str | os.PathLike) and _is_published(name):
        return load_drafter("eagle3", target, model=name, **options)
    if not is_name and isinstance(name, str | os.PathLike) and Path(name).expanduser().is_dir():
        from draftgate.drafters.exported import load_exported

        return load_exported(Path(name).expanduser(), target, **options)
    if isinstance(name, os.PathLike) or str(name).endswith(".safetensors") or "/" in str(name):
        from draftgate.drafters.learned.file import load_learned

        return load_learned(name, target, **options)
    if not isinstance(name, str) or not is_name:
        raise ConfigError(
            f"there is no drafter {name!r}; choose from {', '.join(_CLASSES)}. For an arm of a "
            "study, load the folder that `draftgate export FOLDER --drafter ARM` writes"
        )
    drafter_class = getattr(importlib.import_module(f"draftgate.drafters.{name}"), _CLASSES[name])
    parameters = dict(inspect.signature(drafter_class).parameters)
    given = {"target": target} if parameters.pop("target", None) else {}
    known = [*parameters, *(["adaptive", "costs"] if name == "auto" else [])]
    if unknown := options.keys() - set(known):
        raise ConfigError(
            f"the {name} drafter has no option {min(unknown)}; it takes {', '.join(known)}"
        )
    for option, parameter in parameters.items():
        if parameter.default is parameter.empty and option not in options:
            raise ConfigError(f"the {name} drafter needs the option {option}")
    if name == "auto":
        return _adaptive(drafter_class, target, **options)
    return drafter_class(**given, **options)


def _is_published(name: str | os.PathLike[str]) -> bool:
    if (folder := Path(name).expanduser()).is_dir():
        return (folder / "config.json").is_file() and not (folder / "drafter.json").exists()
    is_file = not isinstance(name, str) or name.endswith(".safetensors") or folder.parent.is_dir()
    return not is_file and hub_id(str(name)) is not None


def _adaptive(
    drafter_class: type, target: Target, adaptive: bool = True, costs: Any = None, **options: Any
) -> AnyDrafter:
    """Behind the adaptive width, with the table that is given or else this machine's."""
    from draftgate.drafters import forwards, policies, timings

    if not isinstance(adaptive, bool):
        raise ConfigError(f"adaptive must be True or False, not {adaptive!r}")
    if costs is not None and not (adaptive and hasattr(costs, "verify_ms")):
        raise ConfigError(f"costs must be a cost table, and needs adaptive=True; got {costs!r}")
    is_target = hasattr(target, "verify")
    if not adaptive or (costs is None and not is_target):
        return drafter_class(**options)
    drafter = drafter_class(**{"floor": 0} | options)
    measure = timings.measured_costs if costs is None else None
    costs = timings.measured_costs(target) if costs is None else costs
    call_ms = forwards.call_ms(drafter, target, costs, measure) if is_target else 0.0
    policy = policies.Policy(drafter, 0.0, costs, call_ms)
    policy.measured_cap = timings.WIDEST - 1
    return policy
