"""All that makes one drafter of a study. The study and an exported folder build it the same way."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from draftgate.decoding.costs import CostTable
from draftgate.decoding.draft import AnyDrafter
from draftgate.drafters.arguments import leaves, replaced
from draftgate.drafters.forwards import call_ms
from draftgate.drafters.policies import with_policy
from draftgate.targets.protocol import Target

# From a dotted path and the arguments of a config, to a function that takes the other arguments.
Bind = Callable[[str, Mapping[str, Any]], Callable[..., AnyDrafter]]


@dataclass(frozen=True, slots=True)
class Learned:
    """A trained drafter's file or folder, what loads it, and the shape that it drafts in."""

    path: Path
    load: Callable[..., Any]
    shape: str

    def __call__(self, target: Target) -> Any:
        return self.load(self.path, target, shape=self.shape)


@dataclass(frozen=True, slots=True, kw_only=True)
class Recipe:
    factory: str | None = None  # A class or function, by its dotted path.
    arguments: Mapping[str, Any] = field(default_factory=dict)
    # Files and folders, by their place in `arguments`. Each fills it, if it is None or absent.
    files: Mapping[str, Path] = field(default_factory=dict)
    takes_target: bool = False
    responses: Sequence[Sequence[int]] | None = None  # For its n-grams.
    learned: Learned | None = None
    tau: float = 0.0
    costs: CostTable | None = None  # With it, the width is adaptive.

    def build(self, target: Target, bind: Bind) -> AnyDrafter:
        """With no factory, it is the learned drafter alone."""
        offered = {
            "target": target if self.takes_target else None,
            "responses": self.responses,
            "learned": self.learned(target) if self.learned else None,
        }
        given: dict[str, Any] = {name: one for name, one in offered.items() if one is not None}
        if self.factory is None:
            drafter = given["learned"]
        else:
            drafter = bind(self.factory, self._with_files())(**given)
        own_ms = call_ms(drafter, target, self.costs) if self.costs else 0.0
        return with_policy(drafter, tau=self.tau, costs=self.costs, call_ms=own_ms)

    def _with_files(self) -> dict[str, Any]:
        typed = dict(leaves(self.arguments))
        files = {place: str(path) for place, path in self.files.items() if not typed.get(place)}
        absent = {place: path for place, path in files.items() if place not in typed}
        return {**replaced(self.arguments, files), **absent}
