"""The highest logits of each row, several times faster than a top-k over the whole vocabulary."""

import numpy as np
import torch

_STRIPES = 64


def top_k(logits: torch.Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Values and token ids, both [rows, k], the highest first."""
    rows, vocab = logits.shape
    width = vocab // _STRIPES
    if not logits.is_cpu or width <= k:
        top = logits.topk(min(k, vocab))
        return top.values.cpu().numpy(), top.indices.cpu().numpy()
    # Laid out as [stripes, width], the k best tokens lie in the k columns with the highest maxima,
    # or in the few left over. A maximum across stripes is one vectorised pass.
    scores, covered, row = logits.numpy(), _STRIPES * width, np.arange(rows)[:, None]
    peaks = scores[:, :covered].reshape(rows, _STRIPES, width).max(axis=1)
    columns = peaks.argpartition(-k, axis=1)[:, -k:]
    ids = (columns[:, :, None] + np.arange(0, covered, width)).reshape(rows, -1)
    if covered < vocab:
        ids = np.hstack([ids, np.tile(np.arange(covered, vocab), (rows, 1))])
    top = torch.from_numpy(scores[row, ids]).topk(k)
    return top.values.numpy(), ids[row, top.indices.numpy()]
