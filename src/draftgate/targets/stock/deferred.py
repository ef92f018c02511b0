"""Deferred commit for short convolutions and the gated delta rule.

A head's state follows S <- exp(g) S + k u', with u = beta (v - exp(g) S' k). Unrolled from the
committed S, a row's state is S decayed plus one rank-one term for each ancestor. So a whole tree
is scored from S and products between its rows, and no row's state is ever formed.
"""

from dataclasses import dataclass

import torch
from transformers.cache_utils import LinearAttentionLayer

from draftgate.targets.stock.geometry import Geometry


@dataclass(frozen=True, slots=True)
class Updates:
    """What each row of a block would add to the state, in float32."""

    keys: torch.Tensor  # [heads, rows, key_dim]
    deltas: torch.Tensor  # [heads, rows, value_dim]: u
    log_decay: torch.Tensor  # [heads, rows]: g, summed from the root down to the row


class DeferredLayer(LinearAttentionLayer):
    """The stock layer takes the prompt. After that, only `commit` writes to its states."""

    def __init__(self, number_of_states: int) -> None:
        super().__init__(number_of_states=number_of_states)
        self.conv_inputs: dict[int, torch.Tensor] = {}  # [rows, channels] by state index
        self.updates: Updates | None = None

    def convolve(
        self, conv: torch.nn.Conv1d, inputs: torch.Tensor, geometry: Geometry, state_index: int
    ) -> torch.Tensor:
        """The depthwise convolution of each row's own path. [rows, channels] in and out."""
        self.conv_inputs[state_index] = inputs
        weight = conv.weight[:, 0].T  # [kernel, channels]
        history = torch.cat([self.conv_states[state_index][0].T, inputs]).float()
        outputs = (history[geometry.taps(len(weight))] * weight.contiguous()).sum(1)
        if conv.bias is not None:
            outputs += conv.bias
        return outputs.to(inputs.dtype)

    def delta_rule(
        self,
        geometry: Geometry,
        queries: torch.Tensor,
        keys: torch.Tensor,
        values: torch.Tensor,
        g: torch.Tensor,
        beta: torch.Tensor,
    ) -> torch.Tensor:
        """Outputs [heads, rows, value_dim] from float32 inputs [heads, rows, ...]."""
        ancestry = geometry.ancestry
        log_decay = (g[:, None, :] * ancestry).sum(-1)
        between = log_decay[:, :, None] - log_decay[:, None, :]
        between = between.masked_fill_(~ancestry, -torch.inf).exp_()  # From column to row.
        # Keys and queries go through together, so that the state is read once.
        probes = torch.stack([keys, queries], 1)
        recalled = probes.flatten(1, 2) @ self.recurrent_states[0][0].float()
        recalled = recalled.unflatten(1, (2, -1)) * log_decay.exp()[:, None, :, None]
        overlap = (probes.flatten(1, 2) @ keys.mT).unflatten(1, (2, -1)) * between[:, None]
        # A row's u depends on those of its ancestors, which come before it.
        deltas = torch.linalg.solve_triangular(
            beta[..., None] * overlap[:, 0],
            beta[..., None] * (values - recalled[:, 0]),
            upper=False,
            unitriangular=True,
        )
        self.updates = Updates(keys, deltas, log_decay)
        return torch.baddbmm(recalled[:, 1], overlap[:, 1], deltas)

    def commit(self, path: torch.Tensor) -> None:
        """Apply these rows of the last block, and forget the others."""
        for index, inputs in self.conv_inputs.items():
            state = self.conv_states[index]
            history = torch.cat([state[0].T, inputs[path]])
            self.conv_states[index] = history[len(path) :].T[None]
        if self.updates is not None:
            log_decay = self.updates.log_decay[:, path, None]
            total = log_decay[:, -1:]
            keys = self.updates.keys[:, path] * (total - log_decay).exp()
            state = self.recurrent_states[0] = self.recurrent_states[0].float()
            state[0].mul_(total.exp()).baddbmm_(keys.mT, self.updates.deltas[:, path])
        self.cumulative_length_linear += len(path)
        self.conv_inputs, self.updates = {}, None
