"""The shape of a next-concept model."""

from dataclasses import dataclass
from itertools import pairwise

from draftgate.errors import ConfigError, UnsupportedError


@dataclass(frozen=True, slots=True)
class CodecConfig:
    vocab_size: int
    levels: tuple[int, ...]  # Positions of each level; the last is the block length.
    codebook_size: int
    width: int
    heads: int
    encoder_layers: int
    decoder_layers: int
    learned_resampling: bool = True

    def __post_init__(self) -> None:
        _require_at_least(1, self, "vocab_size", "codebook_size")
        _require_at_least(0, self, "encoder_layers", "decoder_layers")
        _require_even_heads(self)
        if not self.levels or any(a >= b for a, b in pairwise((0, *self.levels))):
            raise ConfigError(f"levels must be positive and rise strictly, not {self.levels}.")
        if self.learned_resampling and self.block_length % self.levels[0]:
            raise ConfigError(
                f"Learned resampling needs the first level ({self.levels[0]}) to divide the "
                f"last ({self.block_length})."
            )

    @property
    def block_length(self) -> int:
        return self.levels[-1]


@dataclass(frozen=True, slots=True)
class GeneratorConfig:
    prefix_length: int  # The number of learned vectors, or the most tokens that a prefix holds.
    prefix_vocab_size: int | None  # None makes the prefix learned vectors.
    width: int
    heads: int
    layers: int
    # For a prefix whose token i describes position i of the block, as a puzzle does: both get
    # the same learned vector there. Rotary positions alone learn that link slowly.
    shared_positions: bool = False
    attention: str = "block_diagonal"

    def __post_init__(self) -> None:
        _require_at_least(1, self, "prefix_length", "layers")
        if self.prefix_vocab_size is not None:
            _require_at_least(1, self, "prefix_vocab_size")
        _require_even_heads(self)
        if self.attention != "block_diagonal":
            raise UnsupportedError(
                f"Attention {self.attention!r} is not supported: the prefix cache is checked "
                "only for levels that do not attend to each other. Use 'block_diagonal'."
            )


def _require_at_least(least: int, config: object, *names: str) -> None:
    for name in names:
        value = getattr(config, name)
        if not isinstance(value, int) or value < least:
            raise ConfigError(f"{name} must be an integer of at least {least}, not {value!r}.")


def _require_even_heads(config: CodecConfig | GeneratorConfig) -> None:
    _require_at_least(1, config, "width", "heads")
    if config.width % (2 * config.heads):
        raise ConfigError(
            f"width ({config.width}) must split into {config.heads} heads of an even size."
        )
