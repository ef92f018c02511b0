"""The feature head: from the target's state and the token it chose, to its next state.

A draft node attends to committed tokens only, and its ancestors reach it through the state that
it is fed. So the cache never holds a draft, and any nodes of a tree can share a call.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from draftgate.errors import ConfigError
from draftgate.targets.protocol import LastState

MATCHED = 4  # Attention is told how many of a node's last tokens, up to this, a row ends in.
_CLAMP = 8.0  # In standard deviations. A first token's pre-norm state lies far outside.


@dataclass(frozen=True, slots=True)
class HeadConfig:
    features: LastState  # What it reads. It always predicts, and is fed, post-norm states.
    target_vocab_size: int
    width: int  # The target's.
    tied: bool  # Whether the target's output matrix is its embedding.
    vocab_size: int  # Tokens that can always be drafted. A request adds those of its history.
    heads: int
    head_size: int
    hidden: int

    def __post_init__(self) -> None:
        if self.features not in get_args(LastState):
            raise ConfigError(f"features must be post_norm or pre_norm, not {self.features!r}")
        if min(self.vocab_size, self.heads, self.head_size, self.hidden) < 1:
            raise ConfigError("the head's vocab_size, heads, head_size and hidden must be above 0")


class Memory(NamedTuple):
    """A row for each committed token and the one after it. Row 0 is zeros, to attend to nothing."""

    keys: Tensor  # [..., heads, rows, head size]
    values: Tensor
    states: Tensor  # [..., rows, width]


class Products(NamedTuple):
    enter: Callable[[Tensor], Tensor]
    attended: Callable[[Tensor], Tensor]
    expand: Callable[[Tensor], Tensor]
    contract: Callable[[Tensor], Tensor]


class HeadLayer(nn.Module):
    """The trained part. Head 0 also points: it copies a row's state and votes for its token."""

    def __init__(self, config: HeadConfig) -> None:
        super().__init__()
        width, inner = config.width, config.heads * config.head_size
        self.config = config
        self.key_value = nn.Linear(2 * width, 2 * inner)
        self.enter = nn.Linear(2 * width, width + inner)
        self.attended = nn.Linear(inner, width, bias=False)
        self.expand = nn.Linear(width, 2 * config.hidden)
        self.contract = nn.Linear(config.hidden, width + 1)  # The last is the pointer's vote.
        self.copy_gain = nn.Parameter(torch.full((width,), 0.4))
        self.recency = nn.Parameter(torch.linspace(0.2, 2.0, config.heads))
        match = torch.zeros(config.heads, MATCHED + 1)
        match[0] = torch.linspace(2.0, 6.0, MATCHED + 1)
        match[0, 0] = -4.0
        self.match = nn.Parameter(match)
        with torch.no_grad():
            for linear in (self.enter, self.attended, self.contract):
                linear.weight *= 0.3

    def products(self) -> Products:
        return Products(self.enter, self.attended, self.expand, self.contract)

    def step(
        self, products: Products, inputs: Tensor, memory: Memory, bias: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The next states [..., nodes, width], and votes [..., nodes, rows] to add to logits.

        `inputs` is each node's state beside its token's embedding; `bias` is [..., heads, nodes,
        rows].
        """
        config = self.config
        entered = products.enter(inputs).float()
        x, queries = entered[..., : config.width], entered[..., config.width :]
        queries = queries.unflatten(-1, (config.heads, -1)).transpose(-2, -3)
        weights = torch.add(bias, queries @ memory.keys.mT, alpha=config.head_size**-0.5).softmax(
            -1
        )
        pointer = weights.select(-3, 0)
        x = x + products.attended((weights @ memory.values).transpose(-2, -3).flatten(-2))
        x = torch.addcmul(x, pointer @ memory.states, self.copy_gain)
        gate, up = products.expand(F.layer_norm(x, x.shape[-1:])).chunk(2, -1)
        update = products.contract(F.silu(gate) * up)
        return x + update[..., :-1], pointer * (1 + 4 * update[..., -1:].float())


class FeatureHead(nn.Module):
    """The layer, with what it borrows from the target. States are standardised features."""

    embedding: Tensor  # [target vocabulary, width]
    output: Tensor  # The same shape, or empty if tied.
    tokens: Tensor  # [vocab_size]
    read_moments: Tensor  # [2, width]: mean and deviation of the features that it reads,
    state_moments: Tensor  # of post-norm features,
    embedding_moments: Tensor  # and of embeddings.

    def __init__(self, config: HeadConfig) -> None:
        super().__init__()
        self.config = config
        self.layer = HeadLayer(config)
        rows = {"embedding": config.target_vocab_size}
        rows["output"] = 0 if config.tied else config.target_vocab_size
        for name, count in rows.items():
            self.register_buffer(name, torch.empty(count, config.width, dtype=torch.bfloat16))
        self.register_buffer("tokens", torch.arange(config.vocab_size))
        for name in ("read_moments", "state_moments", "embedding_moments"):
            self.register_buffer(name, torch.ones(2, config.width))

    def embed(self, tokens: Tensor) -> Tensor:
        return standardised(self.embedding[tokens], self.embedding_moments)

    def readout(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The weight and bias that turn a state into the target's logits for `tokens`."""
        rows = (self.embedding if self.config.tied else self.output)[tokens].float()
        return rows * self.state_moments[1], rows @ self.state_moments[0]


def standardised(rows: Tensor, moments: Tensor) -> Tensor:
    return (rows - moments[0]).div_(moments[1]).clamp_(-_CLAMP, _CLAMP)
