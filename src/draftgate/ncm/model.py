"""The next-concept model: one generator forward a level, then one decode."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from draftgate.errors import ConfigError, InputError
from draftgate.ncm.cache import PrefixCache, SourceFactory
from draftgate.ncm.codec import Codec
from draftgate.ncm.config import CodecConfig, GeneratorConfig
from draftgate.ncm.generator import Generator, Prefix, PrefixSource


@dataclass(frozen=True, slots=True)
class Generation:
    codes: list[Tensor]  # For each level, [batch, length]
    code_logits: list[Tensor]  # For each level, [batch, length, codebook size]
    token_logits: Tensor  # [batch, block length, vocabulary]
    tokens: Tensor  # [batch, block length], the decoder's most likely ones


class NextConceptModel(nn.Module):
    def __init__(self, codec: CodecConfig, generator: GeneratorConfig, seed: int = 0) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.codec = Codec(codec)
            self.generator = Generator(generator, codec)
        self.eval()

    @property
    def device(self) -> torch.device:
        return self.generator.queries.device

    def teacher_force(
        self, prefix: Prefix, codes: Sequence[Tensor], source: PrefixSource | None = None
    ) -> list[Tensor]:
        """Every level's logits in one forward, each given the `codes` of the levels below."""
        with torch.no_grad():
            contexts = list(self.codec.quantizer.contexts(codes))
        return self.generator(prefix, contexts, 0, source)

    @torch.no_grad()
    def generate(
        self,
        prefix: Prefix,
        path: SourceFactory = PrefixCache,
        temperature: float = 0.0,
        seed: int = 0,
    ) -> Generation:
        """Codes are greedy at temperature 0. Otherwise level k draws from stream k of `seed`."""
        if not temperature >= 0 or seed < 0:
            raise ConfigError(f"temperature ({temperature}) and seed ({seed}) must be 0 or more.")
        self._require_known_tokens(prefix)
        quantizer, levels = self.codec.quantizer, len(self.generator.lengths)
        streams = level_streams(seed, levels) if temperature else None
        source = None if path is None else path()
        codes, code_logits = [], []
        reconstruction: Tensor | None = None
        for level in range(levels):
            context = None if reconstruction is None else quantizer.pool(reconstruction, level)
            (logits,) = self.generator(prefix, [context], level, source)
            code_logits.append(logits)
            codes.append(
                sample(logits, temperature, streams[level]) if streams else logits.argmax(-1)
            )
            reconstruction = quantizer.add_level(reconstruction, level, codes[-1])
        del source  # The decoder's peak memory need not include the cache.
        assert reconstruction is not None
        token_logits = self.codec.decode(reconstruction)
        return Generation(codes, code_logits, token_logits, token_logits.argmax(-1))

    def _require_known_tokens(self, prefix: Prefix) -> None:
        vocab_size = self.generator.config.prefix_vocab_size
        if prefix.tokens is None or vocab_size is None:
            return
        real = prefix.tokens if prefix.mask is None else prefix.tokens[prefix.mask]
        if real.is_floating_point() or ((real < 0) | (real >= vocab_size)).any():
            raise InputError(f"Prefix tokens must be integers from 0 to {vocab_size - 1}.")


def level_streams(seed: int, levels: int) -> list[np.random.Generator]:
    """Streams live on the host, so that a seed means the same draws on every device."""
    return np.random.default_rng(seed).spawn(levels)


def sample(logits: Tensor, temperature: float, stream: np.random.Generator) -> Tensor:
    noise = torch.from_numpy(stream.gumbel(size=logits.shape).astype(np.float32))
    return (logits.float() + temperature * noise.to(logits.device)).argmax(-1)
