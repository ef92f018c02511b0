"""The few highest logits of each row, faster than `torch.topk` on a CPU."""

import numpy as np
import torch


def top_k(logits: torch.Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Values and token ids, both [rows, k], the highest first.

    The id beside a value of minus infinity means nothing.
    """
    k = min(k, logits.shape[1])
    if not logits.is_cpu:
        top = logits.topk(k)
        return top.values.cpu().numpy(), top.indices.cpu().numpy()
    # A forward has just flushed the processor's caches. One small routine, over a row that stays
    # in them, then beats a two-level search, whose many operations each start cold.
    values, ids = [], []
    for row in logits.numpy():
        left = row.copy()
        for _ in range(k):
            ids.append(token := int(left.argmax()))
            values.append(left.item(token))
            left[token] = -np.inf
    return np.array(values, np.float32).reshape(-1, k), np.array(ids, np.int64).reshape(-1, k)
