"""The methods that this build can run with this model, and the reason for each that it cannot."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from draftgate.backends.servers.checkpoints import Checkpoint, Kind, read_checkpoint
from draftgate.backends.servers.settings import Setting
from draftgate.settings.server import ORDINARY
from draftgate.subjects.server.fleet import Fleet

_LONGEST, _BLOCK = 8, 16  # Of a chain; of a block, where the head does not say.
NAMED_LENGTH = 4  # Of a drafter among named arms, and wherever a server counts no drafts.


@dataclass(frozen=True, slots=True)
class Drafter:
    name: str
    kind: Kind
    model: str | None  # None: the target's own layers.
    longest: int
    shown: str = ""  # Its file's name, and its number if another has that name.

    @property
    def label(self) -> str:
        return f"{self.kind} {self.shown}".rstrip()


@dataclass
class Discovery:
    fleet: Fleet
    models: Sequence[str]
    missing: dict[str, str] = field(default_factory=dict)  # What will not be searched, and why.

    def lookups(self) -> list[Setting]:
        every = [*self.fleet.dialect.lookups()]
        lacking = {one.method for one in every if not self._has(one.method)}
        self.missing |= dict.fromkeys(sorted(lacking), "this build lacks it")
        return [one for one in every if one.method not in lacking]

    def own_layers(self) -> list[Drafter]:
        if self.target and self.target.has_mtp:
            return [*self._if_it_runs(Drafter("mtp", Kind.MTP, None, _LONGEST))]
        unread = "the model's file is not here to be read"
        self.missing[Kind.MTP] = "the model has none" if self.target else unread
        return []

    def drafters(self) -> Iterator[Drafter]:
        """One whose file cannot be read is taken for a small model, and left to the server."""
        names = [Path(model).name for model in self.models]
        for number, (model, name) in enumerate(zip(self.models, names, strict=True), 1):
            is_file = model.lower().endswith(".gguf")
            found = self._read(model, download=not is_file) or Checkpoint()
            in_blocks = found.kind in (Kind.DFLASH, Kind.DSPARK)
            drafter = Drafter(
                name="draft_model" if number == 1 else f"draft_model{number}",
                kind=found.kind,
                model=model,
                longest=(found.block or _BLOCK) - 1 if in_blocks else _LONGEST,
                shown=name if names.count(name) == 1 else f"{name} no. {number}",
            )
            if misfit := self.target and found.misfit(self.target):
                self.missing[drafter.label] = f"it does not fit the target, as {misfit}"
            else:
                yield from self._if_it_runs(drafter)

    def setting(self, drafter: Drafter, length: int) -> Setting:
        flags = self.fleet.dialect.draft_flags(drafter.kind, drafter.model, length)
        return Setting(f"{drafter.name}_{length}", drafter.label, flags, length, None, drafter.name)

    def _if_it_runs(self, drafter: Drafter) -> Iterator[Drafter]:
        method = self.fleet.dialect.METHODS.get(drafter.kind)
        if method and self._has(method):
            yield drafter
        else:
            self.missing[drafter.label] = "this build cannot run that kind of drafter"

    def _has(self, method: str) -> bool:
        return self._listed is None or method in self._listed

    @cached_property
    def _listed(self) -> set[str] | None:
        """None if the build does not say. A method that it lacks then fails to start."""
        if not self.fleet.dialect.LISTS_METHODS:
            return None
        listed = re.search(r"^--spec-type\b(.*)", self.fleet.help(), re.MULTILINE)
        return set(re.findall(r"[\w-]+", listed[1])) if listed else None

    @cached_property
    def target(self) -> Checkpoint | None:
        server = self.fleet.server(ORDINARY)
        said, _ = server.connection.persist(server.describe)
        return self._read(said.model)

    def _read(self, model: str, *, download: bool = False) -> Checkpoint | None:
        path = self.fleet.command(ORDINARY).on_host(model)
        name = str(path) if path and path.exists() else model
        return read_checkpoint(name, Path(), download=download)
