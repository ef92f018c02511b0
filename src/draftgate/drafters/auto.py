"""The free drafters, merged into one tree."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from draftgate.decoding.draft import features_of
from draftgate.drafters.ngram import NgramDrafter
from draftgate.drafters.pooling import ADDED, Calibration, checked, pool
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
                    f"auto cannot merge a {type(learned).__name__}: it needs a drafter with "
                    "ranked candidates, such as the assistant"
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
        self._pooled, self._added = calibration["pooled"], calibration[ADDED]
        self.wave = max(source.wave for source in self._sources)
        self.looks_ahead = getattr(sources.get("learned"), "looks_ahead", False)
        free = {name: source for name, source in sources.items() if name != "learned"}
        self.free = Merged(free, calibration) if "learned" in sources else None
        self._asked: dict[Path, Candidates] = {}  # Already pooled in this round.
        pass_hooks(self, self._sources)

    def advance(self, history: Sequence[int]) -> None:
        for source in self._sources:
            source.advance(history)
        if self.free:
            self.free._asked.clear()

    def expand(self, paths: Sequence[Path]) -> list[Candidates]:
        if self._asked and len(paths) == 1 and paths[0] in self._asked:
            return [self._asked[paths[0]]]
        return [pool(one, self._scales, self._pooled) for one in self.opinions(paths)]

    def added(self, path: Path) -> float:
        """The most that asking the learned source should add, if this node is reached."""
        if self.free is None or self.looks_ahead:  # That one scores the others' whole chain too.
            return 1.0
        weight, power = self._added
        known = self.free._asked[path] = self.free.expand([path])[0]
        return weight * (1 - max(known.values(), default=0.0)) ** power

    def opinions(self, paths: Sequence[Path]) -> Iterator[Sequence[Candidates]]:
        """For each path, each source's own candidates."""
        return zip(*[source.expand(paths) for source in self._sources], strict=True)
