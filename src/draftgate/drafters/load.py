"""A shipped drafter by its name."""

import importlib
import inspect
from typing import Any

from draftgate.errors import ConfigError

# Imported on use, so that a job's source digest covers only the drafters that it runs.
_CLASSES = {
    "lookup": "PromptLookup",
    "suffix": "SuffixLookup",
    "ngram": "NgramDrafter",
    "recycling": "TokenRecycling",
    "assistant": "Assistant",
    "auto": "Auto",
}


def load_drafter(name: str, target: Any, **options: Any) -> Any:
    """Build the drafter called `name` for `target`. The options are its constructor's."""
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
