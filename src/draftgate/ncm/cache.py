"""The prefix cache, and the two uncached paths that it is compared with."""

from collections.abc import Callable, Mapping, Sequence

from draftgate.errors import InputError
from draftgate.ncm.generator import Generator, Prefix, PrefixSource
from draftgate.ncm.layers import KeysValues


class PrefixCache:
    """Each layer's prefix keys and values, filled by the first level of one generation.

    Prefix attention is bidirectional, so nothing here is valid for a partly matching prefix.
    """

    def __init__(self) -> None:
        self._owner: tuple[Generator, Prefix] | None = None
        self._layers: Sequence[KeysValues] = ()

    def read(self, generator: Generator, prefix: Prefix) -> Sequence[KeysValues]:
        if self._owner is None:
            self._layers = generator.encode_prefix(prefix)
            self._owner = (generator, prefix)
        elif self._owner[0] is not generator or self._owner[1] is not prefix:
            raise InputError("A prefix cache serves one generation. Make a new one.")
        return self._layers

    @property
    def payload_bytes(self) -> int:
        return sum(tensor.nbytes for layer in self._layers for tensor in layer)


class NoCache:
    """The cache's own operations, repeated at every level."""

    def read(self, generator: Generator, prefix: Prefix) -> Sequence[KeysValues]:
        return generator.encode_prefix(prefix)


# Called once a generation. None runs each level in one sequence with the prefix.
SourceFactory = Callable[[], PrefixSource] | None

PATHS: Mapping[str, SourceFactory] = {"cached": PrefixCache, "split": NoCache, "joint": None}
