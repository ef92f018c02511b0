"""Deferred commit beside transformers' recorded states, on one Qwen3-Next GDN layer.

Run as `python -m draftgate.targets.stock.gdn_bench`. The layer has random float32 weights.
"""

import copy
import time
from dataclasses import dataclass, fields, is_dataclass
from statistics import median
from typing import Any

import torch
from transformers import Qwen3NextConfig
from transformers.cache_utils import Cache, LinearAttentionLayer
from transformers.models.qwen3_next.modeling_qwen3_next import Qwen3NextGatedDeltaNet

from draftgate.targets.protocol import Block
from draftgate.targets.stock.deferred import DeferredLayer
from draftgate.targets.stock.geometry import Geometry
from draftgate.targets.stock.packing import pack_linear_layers
from draftgate.targets.stock.routing import RoutedCache, install_routing

_CPU = torch.device("cpu")


@dataclass(frozen=True, slots=True)
class Cost:
    method: str
    held_bytes: int  # Between verify and commit, beyond the committed state.
    verify_ms: float
    commit_ms: float


@torch.inference_mode()
def measure(mixer: Any, rows: int, repeats: int) -> list[Cost]:
    """Medians for both methods, which take turns on equal inputs and keep half of each block."""
    pack_linear_layers(mixer.eval())
    routed = copy.copy(mixer)  # Shares the weights.
    install_routing(routed)
    recorded, deferred = LinearAttentionLayer(), DeferredLayer(number_of_states=1)
    recorded_cache, deferred_cache = Cache(layers=[recorded]), Cache(layers=[deferred])
    prompt = torch.randn(1, 16, mixer.hidden_size)
    mixer(prompt, cache=recorded_cache)
    mixer(prompt, cache=deferred_cache)
    state_bytes, kept = _held_bytes(recorded), (rows + 1) // 2

    def verify_recorded(hidden: torch.Tensor) -> torch.Tensor:
        recorded_cache.activate_past_recording(recurrent_states_to_keep=rows)
        return mixer(hidden, cache=recorded_cache)

    def verify_deferred(hidden: torch.Tensor) -> torch.Tensor:
        geometry = Geometry(Block.chain([0] * rows), 0, _CPU)
        return routed(hidden, cache=RoutedCache([(deferred_cache, geometry)], _CPU))

    methods = {
        "recorded": (recorded, verify_recorded, lambda: recorded.crop(kept - rows)),
        "deferred": (deferred, verify_deferred, lambda: deferred.commit(torch.arange(kept))),
    }
    samples: dict[str, list[Cost]] = {name: [] for name in methods}
    for _ in range(repeats + 1):
        hidden, outputs = torch.randn(1, rows, mixer.hidden_size), []
        for name, (layer, verify, commit) in methods.items():
            start = time.perf_counter()
            outputs.append(verify(hidden))
            verify_ms = 1e3 * (time.perf_counter() - start)
            held_bytes = _held_bytes(layer) - state_bytes
            start = time.perf_counter()
            commit()
            commit_ms = 1e3 * (time.perf_counter() - start)
            samples[name].append(Cost(name, held_bytes, verify_ms, commit_ms))
        torch.testing.assert_close(*outputs, rtol=1e-4, atol=1e-4)
    return [
        Cost(
            name,
            warm_up.held_bytes,
            median(cost.verify_ms for cost in costs),
            median(cost.commit_ms for cost in costs),
        )
        for name, (warm_up, *costs) in samples.items()
    ]


def _held_bytes(layer: Any) -> int:
    """The storage of every tensor that the layer can reach, each counted once."""
    sizes: dict[int, int] = {}
    waiting: list[Any] = [vars(layer)]
    while waiting:
        item = waiting.pop()
        if isinstance(item, torch.Tensor):
            sizes[item.untyped_storage().data_ptr()] = item.untyped_storage().nbytes()
        elif isinstance(item, dict | list):
            waiting += item.values() if isinstance(item, dict) else item
        elif is_dataclass(item):
            waiting += [getattr(item, field.name) for field in fields(item)]
    return sum(sizes.values())


def main() -> None:
    config = Qwen3NextConfig(
        hidden_size=2048,
        linear_num_key_heads=16,
        linear_num_value_heads=32,
        linear_key_head_dim=128,
        linear_value_head_dim=128,
        linear_conv_kernel_dim=4,
    )
    torch.manual_seed(0)
    lines = []
    for rows in (5, 9):
        for cost in measure(Qwen3NextGatedDeltaNet(config, layer_idx=0), rows, repeats=31):
            lines.append(
                f"{rows:4}  {cost.method:8}  {cost.held_bytes / 1024:8,.0f}  {cost.verify_ms:9.2f}"
                f"  {cost.commit_ms:9.2f}  {cost.verify_ms + cost.commit_ms:8.2f}"
            )
    print(f"One GDN layer of Qwen3-Next-80B-A3B, float32, {torch.get_num_threads()} threads")
    print("rows  method    held KiB  verify ms  commit ms  total ms", *lines, sep="\n")


if __name__ == "__main__":
    main()
