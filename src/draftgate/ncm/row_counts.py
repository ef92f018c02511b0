"""Count the rows that really enter each projection and feed-forward layer of a generator."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial

from torch import Tensor, nn

from draftgate.ncm.generator import Generator


@dataclass(slots=True)
class RowCounts:
    """Rows over the whole batch, by layer name."""

    forwards: list[Counter[str]] = field(default_factory=list)
    outside: Counter[str] = field(default_factory=Counter)  # In no forward: a hidden prefill.


def counted_layers(generator: Generator) -> dict[str, nn.Linear]:
    modules = generator.blocks.named_modules(prefix="blocks")
    return {name: module for name, module in modules if isinstance(module, nn.Linear)}


@contextmanager
def count_rows(generator: Generator) -> Iterator[RowCounts]:
    counts = RowCounts()
    open_counters = [counts.outside]

    def enter(*_: object) -> None:
        counts.forwards.append(Counter())
        open_counters.append(counts.forwards[-1])

    def leave(*_: object) -> None:
        open_counters.pop()

    def add(name: str, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        open_counters[-1][name] += inputs[0].shape[:-1].numel()

    with ExitStack() as hooks:
        hooks.enter_context(generator.register_forward_pre_hook(enter))
        hooks.enter_context(generator.register_forward_hook(leave))
        for name, layer in counted_layers(generator).items():
            hooks.enter_context(layer.register_forward_pre_hook(partial(add, name)))
        yield counts
