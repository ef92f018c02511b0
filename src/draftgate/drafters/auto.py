"""The free drafters, merged into one tree."""

from collections.abc import Iterable, Sequence

from draftgate.decoding.draft import (
    features_of,
)
from draftgate.drafters.ngram import NgramDrafter
from draftgate.drafters.recycling import TokenRecycling
from draftgate.drafters.shapes import ShapedDrafter
from draftgate.drafters.source import Candidates, Path, Source, from_odds, pass_hooks
from draftgate.drafters.suffix import SuffixLookup
from draftgate.errors import ConfigError

# A less likely path does not repay its row. Chosen for decoding speed over three cost curves of
# SmolLM2-135M on two CPU cores, in which nine rows cost from 1.2 to 1.6 times one.
_FLOOR = 0.07
_LEAST_DOUBT = 1e-3  # No source is taken as surer than this, so that the others are still heard.


class Auto(ShapedDrafter):
    """Suffix lookup and token recycling; n-grams too with `responses`; and a `learned` drafter."""

    name = "auto"

    def __init__(
        self,
        responses: Iterable[Sequence[int]] | None = None,
        shape: str = "tree",
        learned: ShapedDrafter | None = None,
        floor: float = _FLOOR,
    ) -> None:
        super().__init__(shape)
        if isinstance(floor, bool) or not isinstance(floor, int | float) or not 0 <= floor <= 1:
            raise ConfigError(f"floor must be a number from 0 to 1, not {floor!r}")
        self.floor = floor
        self._parts: list[ShapedDrafter] = [SuffixLookup(), TokenRecycling()]
        if responses is not None:
            self._parts.append(NgramDrafter(responses))
        if learned is not None:
            if not isinstance(learned, ShapedDrafter):
                raise ConfigError(
                    f"auto cannot merge {learned!r}: it needs a drafter with ranked candidates, "
                    "such as the assistant"
                )
            self._parts.append(learned)
        self.features = features_of(learned)

    def source(self, prompt: Sequence[int]) -> "_Merged":
        return _Merged([part.source(prompt) for part in self._parts])


class _Merged:
    def __init__(self, sources: list[Source]) -> None:
        self._sources = sources
        self.wave = max(source.wave for source in sources)
        pass_hooks(self, sources)

    def advance(self, history: Sequence[int]) -> None:
        for source in self._sources:
            source.advance(history)

    def expand(self, paths: Sequence[Path]) -> list[Candidates]:
        answers = [source.expand(paths) for source in self._sources]
        return [_pool(opinions) for opinions in zip(*answers, strict=True)]


def _pool(opinions: Sequence[Candidates]) -> Candidates:
    """Add up each token's odds against "none of these": a surer source weighs more."""
    odds: dict[int, float] = {}
    for candidates in opinions:
        scale = 1 / max(1 - sum(candidates.values()), _LEAST_DOUBT)
        for token, chance in candidates.items():
            odds[token] = odds.get(token, 0.0) + chance * scale
    return from_odds(odds)
