"""An arm of a study as a folder: its recipe, policy, cost table, n-gram text and weights.

An EAGLE-3 head's weights are in the layout that servers read, so the folder serves them too.
"""

import functools
import json
import pkgutil
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

from draftgate.decoding.costs import Cost, CostTable
from draftgate.decoding.draft import (
    AnyDrafter,
    Proposer,
    drafter_name,
    features_of,
    proposal_law,
    start,
)
from draftgate.decoding.sampling import DraftSampler
from draftgate.drafters.arguments import replaced
from draftgate.drafters.eagle3 import Eagle3
from draftgate.drafters.learned.binding import Binding
from draftgate.drafters.learned.eagle import EagleDrafter
from draftgate.drafters.learned.eagle_folder import write_head
from draftgate.drafters.learned.file import load_learned
from draftgate.drafters.recipe import Learned, Recipe
from draftgate.errors import ConfigError, InputError
from draftgate.evidence.hashing import file_hash
from draftgate.targets.folder import is_head
from draftgate.targets.protocol import Target

DESCRIPTION = "drafter.json"
_FORMAT, _VERSION = "draftgate-arm", 1
_RESPONSES, _WEIGHTS = "responses.json", "drafter.safetensors"


class ExportedDrafter:
    """`generate` takes `measured_cap` for its `max_draft`, unless it is given one."""

    def __init__(self, drafter: AnyDrafter, arm: str, cap: int) -> None:
        self._drafter, self.arm, self.measured_cap = drafter, arm, cap
        self.name = drafter_name(drafter)
        self.features = features_of(drafter)
        self.proposal_law = proposal_law(drafter)

    def start(self, prompt: Sequence[int], *sampler: DraftSampler) -> Proposer:
        return start(self._drafter, prompt, *sampler)


def _load_head(folder: Path, target: Target, shape: str) -> Eagle3:
    head = Eagle3(target, folder, shape=shape)
    head.name = EagleDrafter.name  # As the study's traces call it.
    return head


def write_exported(folder: Path, recipe: Recipe, arm: str, cap: int, target: Target) -> None:
    """`folder` is empty."""
    if recipe.responses is not None:
        (folder / _RESPONSES).write_text(json.dumps(recipe.responses, separators=(",", ":")))
    if recipe.learned and isinstance(head := recipe.learned(target), EagleDrafter):
        write_head(folder, head)
    elif recipe.learned:
        shutil.copyfile(recipe.learned.path, folder / _WEIGHTS)
    files = {name: Path(quote(name, safe=""), path.name) for name, path in recipe.files.items()}
    for name, path in recipe.files.items():
        (folder / files[name]).parent.mkdir()
        (shutil.copytree if path.is_dir() else shutil.copyfile)(path, folder / files[name])
    written = sorted(path for path in folder.rglob("*") if path.is_file())
    description = {
        "format": _FORMAT,
        "version": _VERSION,
        "arm": arm,
        "cap": cap,
        "factory": recipe.factory,
        "arguments": replaced(recipe.arguments, dict.fromkeys(files)),
        "files": {name: path.as_posix() for name, path in files.items()},
        "takes_target": recipe.takes_target,
        "learned_shape": recipe.learned.shape if recipe.learned else None,
        "tau": recipe.tau,
        "costs": [asdict(cost) for cost in recipe.costs.costs] if recipe.costs else None,
        "binding": asdict(Binding.of(target)),
        "sha256": {path.relative_to(folder).as_posix(): file_hash(path) for path in written},
    }
    (folder / DESCRIPTION).write_text(json.dumps(description, indent=1) + "\n")


def load_exported(folder: Path, target: Target, **options: Any) -> ExportedDrafter:
    """The one option is `trust`, without which the folder may name nothing but a drafter class."""
    if unknown := options.keys() - {"trust"}:
        raise ConfigError(f"an exported drafter has no option {min(unknown)}; it is as measured")
    if not hasattr(target, "verify"):
        raise ConfigError(f"an exported drafter needs a target from load_target, not {target!r}")
    try:
        found = json.loads((folder / DESCRIPTION).read_bytes())
        if found["format"] != _FORMAT or found["version"] > _VERSION:
            raise InputError(f"{folder} has a newer format, or another; upgrade draftgate")
        for name, sha256 in found["sha256"].items():
            if file_hash(folder / name) != sha256:
                raise InputError(f"{folder / name} was changed after it was exported")
        recipe, binding = _recipe(folder, found), Binding(**found["binding"])
        arm, cap = str(found["arm"]), int(found["cap"])
    except FileNotFoundError as error:
        raise InputError(f"{error.filename} is missing, so {folder} is no whole export") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{folder / DESCRIPTION} is cut short or was edited") from error
    binding.require(Binding.of(target), folder)
    if needs_trust(recipe) and not options.get("trust"):
        raise ConfigError(
            f"{folder / DESCRIPTION} calls other code than a drafter class. Read its `factory` and "
            "`arguments`, and pass trust=True if you know them"
        )
    return ExportedDrafter(recipe.build(target, _bound), arm, cap)


def needs_trust(recipe: Recipe) -> bool:
    if recipe.factory is None:
        return False
    made = _resolved(recipe.factory)
    is_drafter = isinstance(made, type) and (hasattr(made, "propose") or _starts_requests(made))
    return not is_drafter or '"_target_"' in json.dumps(recipe.arguments)


def _starts_requests(made: type) -> bool:
    """A thread and a process have a `start` too, but theirs takes no prompt."""
    code = getattr(getattr(made, "start", None), "__code__", None)
    return code is not None and code.co_argcount > 1


def _recipe(folder: Path, found: Mapping[str, Any]) -> Recipe:
    shape, costs = found["learned_shape"], found["costs"]
    has_responses = _RESPONSES in found["sha256"]
    path, load = (folder, _load_head) if is_head(folder) else (folder / _WEIGHTS, load_learned)
    return Recipe(
        factory=found["factory"],
        arguments=dict(found["arguments"]),
        files={name: folder / path for name, path in found["files"].items()},
        takes_target=found["takes_target"],
        responses=json.loads((folder / _RESPONSES).read_bytes()) if has_responses else None,
        learned=Learned(path, load, shape) if shape else None,
        tau=found["tau"],
        costs=CostTable(Cost(**cost) for cost in costs) if costs else None,
    )


def _bound(factory: str, arguments: Mapping[str, Any]) -> functools.partial:
    """As Hydra would, which a program that only decodes need not have."""
    named = {name: _built(value) for name, value in arguments.items() if name[:1] != "_"}
    return functools.partial(_resolved(factory), *_built(arguments.get("_args_", [])), **named)


def _built(value: Any) -> Any:
    if isinstance(value, list):
        return [_built(one) for one in value]
    if not isinstance(value, dict):
        return value
    if "_target_" not in value:
        return {name: _built(one) for name, one in value.items()}
    made = _bound(value["_target_"], value)
    return made if value.get("_partial_") else made()


def _resolved(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"the drafter needs {path}, which is not on PYTHONPATH") from error
