"""A published EAGLE-3 head, alone and with the free drafters, as classes that a config can name."""

import os
from collections.abc import Iterable, Mapping, Sequence

from draftgate.drafters.auto import Auto
from draftgate.drafters.learned.eagle import EagleDrafter
from draftgate.drafters.learned.eagle_folder import read_head
from draftgate.errors import ConfigError
from draftgate.targets.protocol import Target, anatomy_of
from draftgate.targets.sources import local_folder


class Eagle3(EagleDrafter):
    """`model` is a hub id or a folder. `any_target` takes a head that names another target."""

    name = "eagle3"

    def __init__(
        self,
        target: Target,
        model: str | os.PathLike[str],
        revision: str | None = None,
        shape: str = "tree",
        any_target: bool = False,
    ) -> None:
        if not isinstance(any_target, bool):
            raise ConfigError(f"any_target must be true or false, not {any_target!r}")
        embed, folder = anatomy_of(target).embed, local_folder(model, revision)  # type: ignore[arg-type]
        head, calibrations = read_head(folder, target, os.fspath(model), any_target=any_target)
        super().__init__(head, embed, shape, calibrations)


class AutoEagle3(Auto):
    def __init__(
        self,
        target: Target,
        model: str | os.PathLike[str],
        revision: str | None = None,
        any_target: bool = False,
        responses: Iterable[Sequence[int]] | None = None,
        floor: float = 0.0,
        calibration: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        head = Eagle3(target, model, revision, any_target=any_target)
        super().__init__(responses, learned=head, floor=floor, calibration=calibration)
