"""What writing a model and writing a head for llama.cpp have in common."""

from typing import Any

from torch import Tensor


def adjacent_pairs(weight: Tensor, head_dim: int) -> Tensor:
    """llama.cpp rotates neighbouring channels, where transformers rotates a head's two halves."""
    return weight.unflatten(0, (-1, 2, head_dim // 2)).transpose(1, 2).flatten(0, 2)


def finish(writer: Any) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
