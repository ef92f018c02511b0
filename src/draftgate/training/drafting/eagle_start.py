"""Where an EAGLE-3 head's training starts: a linear fit of what a long run would have to find.

The fused feature starts as the target's last state. Most attention heads look at their own row,
which is the only way for the next token to reach the output, and give a linear guess at the next
state. The others look for earlier states that are like that guess, and so can copy.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from draftgate.drafters.learned.eagle_model import EagleModel
from draftgate.errors import InputError
from draftgate.training.drafting.frozen import FrozenParts
from draftgate.training.drafting.shards import Stream

_MOST_ROWS = 24000
_RIDGE = 0.02
_SELF_SCORE, _MATCH_SCORE = 10.0, 12.0  # Of a row with itself, and with the state that it guesses.
_STILL = 0.6  # The share of a head's rotary pairs that hardly turn over a context.
_SURENESS = 0.75  # The final norm would stretch an unsure guess to the length of a true state.


@dataclass(frozen=True, slots=True)
class Scales:
    """Training sees each feature and state over its root mean square, as a few are huge."""

    features: Tensor
    states: Tensor


def start_from_linear_fit(
    model: EagleModel, streams: Sequence[Stream], shared: Sequence[int], parts: FrozenParts
) -> Scales:
    """The model then takes scaled features, and gives scaled states.

    So many tokens of each stream are `shared` with another, and are not fitted.
    """
    streams = list(_enough(streams))
    counts, layers = [len(one.tokens) - 1 for one in streams], tuple(model.config.layers)
    features = torch.cat([parts.features(one, layers) for one in streams])
    states = torch.cat([parts.features(one, "post_norm") for one in streams])
    embedded = parts.embed(torch.cat([one.tokens[1:] for one in streams]).tolist())
    # A first token's features are far from all others, and a last row has no next state.
    spans = zip(torch.arange(sum(counts)).split(counts), shared, strict=False)
    rows = torch.cat([own[max(1, start - 1) : -1] for own, start in spans]).tolist()
    if not (after := [row + 1 for row in rows]):
        raise InputError("an EAGLE-3 head needs a teacher stream of four tokens or more")
    scales = Scales(*(_rms(x[rows]) for x in (features, states)))
    features, states = features / scales.features, states / scales.states

    model.lm_head.requires_grad_(False).weight.copy_(parts.output[model.tokens] * scales.states)
    model.fc.weight.copy_(_ridge(features[rows], states[rows]))
    model.norm.weight.mul_(_SURENESS)
    model.midlayer.mlp.down_proj.weight *= 0.3
    residual, inputs = model.enter(model.fc(features), embedded)
    attention, config = model.midlayer.self_attn, model.config
    dim, first_copier = config.head_dim, (config.heads - config.heads // 3) * config.head_dim
    own, copying = slice(first_copier), slice(first_copier, None)

    def carry(heads: slice, seen: Tensor, wanted: Tensor) -> Tensor:
        """Fit these heads' values and outputs. Returns what is still wanted."""
        values, outputs = attention.v_proj.weight[heads], attention.o_proj.weight[:, heads]
        linear = _ridge(seen, wanted)
        fitted = seen @ linear.T
        basis = torch.linalg.eigh(fitted.T @ fitted).eigenvectors.flip(1)[:, : len(values)]
        values[: basis.shape[1]] = basis.T @ linear
        outputs.zero_()[:, : basis.shape[1]] = basis
        return wanted - fitted @ basis @ basis.T

    # Equal queries and keys score highest with their own row, once all rows' mean is taken out.
    keys, mean = attention.k_proj.weight, torch.nn.functional.normalize(inputs.mean(0), dim=0)
    keys -= (keys @ mean)[:, None] * mean
    keys *= (_SELF_SCORE / dim**0.5 / attention.k_proj(inputs).square().mean()) ** 0.5
    attention.q_proj.weight.copy_(keys)
    wanted = carry(own, inputs[rows], states[after] - residual[rows])

    if config.heads < 3:
        return scales
    still = [at for at in range(dim) if at % (dim // 2) >= (1 - _STILL) * dim // 2]
    asks, answers = _canonical(inputs[rows], inputs[after, config.width :], len(still))
    answers = torch.cat([torch.zeros_like(answers), answers], 1)
    match = ((inputs[rows] @ asks.T) * (inputs[after] @ answers.T)).sum(1).mean().clamp(min=1e-6)
    gain = (_MATCH_SCORE / match) ** 0.5
    for linear, start in ((attention.q_proj, asks), (attention.k_proj, answers)):
        heads = linear.weight[copying].unflatten(0, (-1, dim)).mul_(0.1)
        heads[:, still[: len(start)]] += start * gain * dim**0.25
    seen = [
        torch.nn.functional.scaled_dot_product_attention(
            one @ asks.T * gain, one @ answers.T * gain, one, is_causal=True, scale=1.0
        )
        for one in inputs.split(counts)
    ]
    carry(copying, torch.cat(seen)[rows], wanted)
    return scales


def _enough(streams: Sequence[Stream]) -> Iterator[Stream]:
    rows = 0
    for stream in streams:
        if rows < _MOST_ROWS:
            rows += len(stream.tokens)
            yield stream


def _rms(rows: Tensor) -> Tensor:
    return rows.square().mean(0).sqrt().clamp(min=1e-6)


def _moments(x: Tensor) -> Tensor:
    moments = x.T @ x / len(x)
    moments.diagonal().add_(_RIDGE)
    return moments


def _ridge(x: Tensor, y: Tensor) -> Tensor:
    """The weight of a linear layer from x to y."""
    return torch.linalg.solve(_moments(x), x.T @ y / len(x)).T


def _canonical(x: Tensor, y: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Two weights whose outputs are the most correlated, but for the constant that leads."""
    white_x, white_y = (torch.linalg.cholesky(_moments(one)).inverse() for one in (x, y))
    left, _, right = torch.linalg.svd(white_x @ (x.T @ y) @ white_y.T, full_matrices=False)
    return (left.T @ white_x)[1 : 1 + count], (right @ white_y)[1 : 1 + count]
