"""The codec: a block of tokens to a coarse-to-fine hierarchy of codes, and back."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from draftgate.ncm.config import CodecConfig
from draftgate.ncm.layers import Block, Rotary
from draftgate.ncm.linear import Linear
from draftgate.ncm.quantizer import Quantizer


class _Stack(nn.Module):
    """Learned positions, bidirectional blocks and a norm."""

    def __init__(self, config: CodecConfig, layers: int, affine: bool) -> None:
        super().__init__()
        self.head_size = config.width // config.heads
        self.positions = nn.Parameter(0.02 * torch.randn(config.block_length, config.width))
        self.blocks = nn.ModuleList(Block(config.width, config.heads) for _ in range(layers))
        self.norm = nn.LayerNorm(config.width, elementwise_affine=affine)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.positions
        rotary = Rotary.at(torch.arange(x.shape[1], device=x.device)[None], self.head_size, x.dtype)
        for block in self.blocks:
            x, _ = block(x, rotary)
        return self.norm(x)


class Codec(nn.Module):
    def __init__(self, config: CodecConfig) -> None:
        super().__init__()
        self.config = config
        self.embedding = nn.Embedding(config.vocab_size, config.width)
        self.encoder = _Stack(config, config.encoder_layers, affine=False)
        self.quantizer = Quantizer(config)
        self.decoder = _Stack(config, config.decoder_layers, affine=True)
        self.head = Linear(config.width, config.vocab_size)

    def encode(self, tokens: Tensor) -> list[Tensor]:
        """[batch, block length] -> for each level, codes [batch, length]."""
        return self.quantizer(self.encoder(self.embedding(tokens))).codes

    def decode(self, reconstruction: Tensor) -> Tensor:
        """[batch, block length, width] -> token logits [batch, block length, vocabulary]."""
        return self.head(self.decoder(reconstruction))

    def forward(self, tokens: Tensor, levels: int | None = None) -> tuple[Tensor, Tensor]:
        """Token logits after a round trip through the first `levels` levels, and the loss."""
        quantized = self.quantizer(self.encoder(self.embedding(tokens)))
        logits = self.decode(quantized.reconstructions[:levels][-1])
        return logits, F.cross_entropy(logits.flatten(0, 1), tokens.flatten()) + quantized.loss
