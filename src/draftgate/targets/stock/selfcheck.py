"""A few rounds at load time against uncached forwards, so that no model is taken on trust."""

from collections.abc import Callable, Sequence

import torch

from draftgate.errors import UnsupportedError
from draftgate.targets.protocol import Block, Target

# Root-mean-square error of a row of logits, as a share of their standard deviation.
_TOLERANCE = {torch.float16: 0.03, torch.bfloat16: 0.15}
_FULL_PRECISION_TOLERANCE = 3e-4


class SelfCheck:
    """Two texts that share three tokens, and the untouched model's logits for them."""

    def __init__(
        self, uncached: Callable[[Sequence[int]], torch.Tensor], vocab_size: int, dtype: torch.dtype
    ) -> None:
        # Ids from the first thousands, which are trained in any real vocabulary, and not special.
        span = min(vocab_size, 4096)
        ids = [span * (5 + step * 7 % 13) // 18 for step in range(12)]
        self._a, self._b = ids[:8], ids[:3] + ids[8:]
        self._a_logits, self._b_logits = uncached(self._a), uncached(self._b)
        self.logit_count = self._a_logits.shape[-1]
        self._dtype = dtype

    def chains(self, target: Target) -> None:
        """Reject two of four rows, take a single step, then verify again."""
        a, b = self._a, self._b
        session, logits = target.prefill(a[:1], reserve=8)
        self._compare(logits[None], self._a_logits[:1], "the prompt")
        if session.length != 1:
            raise UnsupportedError("it ignores the cache that it is given")
        for tokens, expected, kept in (
            (b[1:5], self._b_logits[1:5], 2),
            (a[3:4], self._a_logits[3:4], 1),
            (a[4:8], self._a_logits[4:8], 4),
        ):
            (logits,) = target.verify([(session, Block.chain(tokens))])
            self._compare(logits, expected, f"a block at position {session.length}")
            session.commit(range(kept))

    def trees_and_batches(self, target: Target) -> None:
        """Keep a tree's second branch, beside a session of another length, then go on."""
        a, b, a_logits, b_logits = self._a, self._b, self._a_logits, self._b_logits
        first, second = target.prefill(a[:2], reserve=8)[0], target.prefill(b[:4], reserve=8)[0]
        tree = Block([a[2], b[3], b[4], a[3], a[4]], [-1, 0, 1, 0, 3])
        logits = target.verify([(second, Block.chain(b[4:6])), (first, tree)])
        expected = [b_logits[4:6], b_logits[2:5], a_logits[3:5]]
        self._compare(torch.cat(logits), torch.cat(expected), "a tree in a batch")
        first.commit([0, 3, 4])
        second.commit([0])
        logits = target.verify([(first, Block.chain(a[5:])), (second, Block.chain(b[5:6]))])
        expected = [a_logits[5:], b_logits[5:6]]
        self._compare(torch.cat(logits), torch.cat(expected), "the block after a tree")

    def _compare(self, logits: torch.Tensor, expected: torch.Tensor, where: str) -> None:
        expected = expected[:, : logits.shape[-1]].float()
        # A model may ban tokens with the lowest logit there is, which says nothing of the spread.
        usable = (expected > torch.finfo(torch.float16).min).any(0)
        logits, expected = logits[:, usable], expected[:, usable]
        error = (logits - expected).std(-1, correction=0)  # A common offset moves no probability.
        allowed = _TOLERANCE.get(self._dtype, _FULL_PRECISION_TOLERANCE) * expected.std(-1)
        allowed += torch.finfo(self._dtype).eps * expected.abs().mean(-1)  # Their own rounding.
        if not (error <= allowed).all():
            raise UnsupportedError(
                f"its logits for {where} differ from an uncached forward's by {error.max():.2g}"
            )
