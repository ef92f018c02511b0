"""The free drafters, merged into one tree."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from draftgate.decoding.draft import (
    features_of,
)
from draftgate.drafters.ngram import NgramDrafter
from draftgate.drafters.pooling import Calibration, checked, pool
from draftgate.drafters.recycling import TokenRecycling
from draftgate.drafters.shapes import ShapedDrafter
from draftgate.drafters.source import Candidates, Path, Source, pass_hooks
from draftgate.drafters.suffix import SuffixLookup
from draftgate.errors import ConfigError

# A less likely path does not repay its row. Chosen for decoding speed over three cost curves of
# SmolLM2-135M on two CPU cores, in which nine rows cost from 1.2 to 1.6 times one.
FLOOR = 0.07


class Auto(ShapedDrafter):
    """Suffix lookup and token recycling; n-grams too with `responses`; and a `learned` drafter."""

    name = "auto"

    def __init__(
        self,
        responses: Iterable[Sequence[int]] | None = None,
        shape: str = "tree",
        learned: ShapedDrafter | None = None,
        floor: float = FLOOR,
        calibration: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        super().__init__(shape)
        if isinstance(floor, bool) or not isinstance(floor, int | float) or not 0 <= floor <= 1:
            raise ConfigError(f"floor must be a number from 0 to 1, not {floor!r}")
        self.floor, self._calibration = floor, checked(calibration)
        self.parts: dict[str, ShapedDrafter] = {
            "suffix": SuffixLookup(),
            "recycling": TokenRecycling(),
        }
        if responses is not None:
            self.parts["ngram"] = NgramDrafter(responses)
        if learned is not None:
            if not isinstance(learned, ShapedDrafter):
                raise ConfigError(
                    f"auto cannot merge {learned!r}: it needs a drafter with ranked candidates, "
                    "such as the assistant"
                )
            self.parts["learned"] = learned
        self.features, self.model = features_of(learned), getattr(learned, "model", None)

    def source(self, prompt: Sequence[int]) -> "Merged":
        sources = {name: part.source(prompt) for name, part in self.parts.items()}
        return Merged(sources, self._calibration)


class Merged:
    def __init__(self, sources: dict[str, Source], calibration: Calibration) -> None:
        self._sources = list(sources.values())
        self._scales = [calibration[name] for name in sources]
        self._pooled = calibration["pooled"]
        self.wave = max(source.wave for source in self._sources)
        self.looks_ahead = getattr(sources.get("learned"), "looks_ahead", False)
        free = {name: source for name, source in sources.items() if name != "learned"}
        self.free = Merged(free, calibration) if "learned" in sources else None
        pass_hooks(self, self._sources)

    def advance(self, history: Sequence[int]) -> None:
        for source in self._sources:
            source.advance(history)

    def expand(self, paths: Sequence[Path]) -> list[Candidates]:
        return [pool(one, self._scales, self._pooled) for one in self.opinions(paths)]

    def opinions(self, paths: Sequence[Path]) -> Iterator[Sequence[Candidates]]:
        """For each path, each source's own candidates."""
        return zip(*[source.expand(paths) for source in self._sources], strict=True)
