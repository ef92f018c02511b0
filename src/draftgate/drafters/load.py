"""A shipped drafter by its name, or a trained one by its file."""

import importlib
import inspect
import os
from typing import Any

from draftgate.decoding.draft import (
    AnyDrafter,
)
from draftgate.errors import ConfigError
from draftgate.targets.protocol import Target

# Imported on use, so that a job's source digest covers only the drafters that it runs.
_CLASSES = {
    "lookup": "PromptLookup",
    "suffix": "SuffixLookup",
    "ngram": "NgramDrafter",
    "recycling": "TokenRecycling",
    "assistant": "Assistant",
    "auto": "Auto",
}


def load_drafter(name: str | os.PathLike[str], target: Target, **options: Any) -> AnyDrafter:
    """Build the drafter called `name`, or load a trained one's file. Options go to its class."""
    if isinstance(name, os.PathLike) or str(name).endswith(".safetensors") or "/" in str(name):
        from draftgate.drafters.learned.file import load_learned

        return load_learned(name, target, **options)
    if not isinstance(name, str) or name not in _CLASSES:
        raise ConfigError(f"there is no drafter {name!r}; choose from {', '.join(_CLASSES)}")
    drafter_class = getattr(importlib.import_module(f"draftgate.drafters.{name}"), _CLASSES[name])
    parameters = dict(inspect.signature(drafter_class).parameters)
    given = {"target": target} if parameters.pop("target", None) else {}
    if unknown := options.keys() - parameters.keys():
        raise ConfigError(
            f"the {name} drafter has no option {min(unknown)}; it takes {', '.join(parameters)}"
        )
    for option, parameter in parameters.items():
        if parameter.default is parameter.empty and option not in options:
            raise ConfigError(f"the {name} drafter needs the option {option}")
    return drafter_class(**given, **options)
