"""PC-1: the prefix cache changes no bit, keeps no stale state, and really saves the work."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch

from draftgate.errors import ConfigError, DraftgateError, kind_and_place, worded_here
from draftgate.ncm import gate_checks as checks
from draftgate.ncm.cache import PATHS, PrefixCache
from draftgate.ncm.config import CodecConfig, GeneratorConfig
from draftgate.ncm.gate_checks import CacheCase, CheckFailedError
from draftgate.ncm.generator import PrefixSource
from draftgate.ncm.model import NextConceptModel
from draftgate.ncm.row_counts import count_rows, counted_layers


@dataclass(frozen=True, slots=True)
class CheckRow:
    check: str
    case: str
    passed: bool
    detail: str


@dataclass(frozen=True, slots=True)
class LayerRows:
    """The rows, over the whole batch, that entered one layer in one forward."""

    case: str
    path: str
    level: int
    layer: str
    rows: int
    expected_rows: int


@dataclass(frozen=True, slots=True)
class GateResult:
    checks: tuple[CheckRow, ...]
    layer_rows: tuple[LayerRows, ...]


def gate_models(seed: int) -> dict[str, NextConceptModel]:
    """Small random models: both prefix kinds, with and without learned resampling."""
    codec = CodecConfig(5, (1, 3, 7, 16), 16, 32, 2, encoder_layers=1, decoder_layers=1)
    fixed = replace(codec, learned_resampling=False)
    learned = GeneratorConfig(6, prefix_vocab_size=None, width=64, heads=4, layers=2)
    board = replace(learned, prefix_length=16, prefix_vocab_size=5, shared_positions=True)
    text = replace(learned, prefix_length=23, prefix_vocab_size=97)
    return {
        "learned prefix, learned resampling": NextConceptModel(codec, learned, seed),
        "learned prefix, fixed resampling": NextConceptModel(fixed, learned, seed),
        "board prefix, learned resampling": NextConceptModel(codec, board, seed),
        "text prefix, fixed resampling": NextConceptModel(fixed, text, seed),
    }


@torch.no_grad()
def run_gate(
    models: Mapping[str, NextConceptModel],
    batch_sizes: Sequence[int],
    seed: int,
    new_cache: Callable[[], PrefixSource] = PrefixCache,
) -> GateResult:
    """Every check that applies, for each CPU model at each batch size."""
    if not models or len(set(batch_sizes)) < 2 or min(batch_sizes) < 1:
        raise ConfigError("The prefix cache gate needs a model and two batch sizes of 1 or more.")
    if any(model.device.type != "cpu" for model in models.values()):
        raise ConfigError("The prefix cache gate is bitwise on the CPU. Load the model there.")
    rows: list[CheckRow] = []
    layer_rows: list[LayerRows] = []
    for model_name, model in models.items():
        for batch in batch_sizes:
            case, name = CacheCase(model, new_cache, batch, seed), f"{model_name}, batch {batch}"
            rows += [_run(check.__name__, name, partial(check, case)) for check in _checks(case)]
            rows.append(_run("prefix_work", name, partial(_prefix_work, case, name, layer_rows)))
    return GateResult(tuple(rows), tuple(layer_rows))


def _checks(case: CacheCase) -> Iterator[Callable[[CacheCase], str]]:
    yield from (checks.cached_logits, checks.teacher_forcing, checks.joint_forward)
    yield from (checks.random_stream, checks.repeated_generation)
    yield from (checks.changed_model, checks.changed_dtype)
    if case.model.generator.config.prefix_vocab_size is not None:
        yield from (checks.changed_prefix, checks.blank_cells, checks.padding_mask)
        if case.batch > 1:
            yield checks.batch_permutation


def _run(check: str, case: str, run: Callable[[], str]) -> CheckRow:
    try:
        return CheckRow(check, case, True, run())
    except CheckFailedError as error:
        return CheckRow(check, case, False, str(error))
    except (RuntimeError, ValueError, DraftgateError) as error:  # Stale state of another shape.
        logging.getLogger(__name__).warning("%s failed on %s: %s", check, case, error)
        said = f"{type(error).__name__}: {error}" if worded_here(error) else kind_and_place(error)
        return CheckRow(check, case, False, said)


def _prefix_work(case: CacheCase, name: str, record: list[LayerRows]) -> str:
    """One forward a level; prefix rows in the first only; no row outside a forward."""
    generator = case.model.generator
    last_block = f"blocks.{generator.config.layers - 1}"
    positions = {}
    for path, source in {**PATHS, "cached": case.new_cache}.items():
        with count_rows(generator) as counts:
            case.model.generate(case.prefix(variant=2), source)
        if counts.outside or len(counts.forwards) != len(generator.lengths):
            raise CheckFailedError(
                f"{path}: {len(counts.forwards)} forwards for {len(generator.lengths)} levels, "
                f"and {counts.outside.total()} rows outside them"
            )
        rows = []
        for level, counted in enumerate(counts.forwards):
            for layer in counted_layers(generator):
                expected = generator.lengths[level]
                # Of the last block, the prefix needs only keys and values.
                needs_prefix = layer.endswith("key_value") or not layer.startswith(f"{last_block}.")
                if needs_prefix and (level == 0 or path != "cached"):
                    expected += generator.config.prefix_length
                rows.append(
                    LayerRows(name, path, level, layer, counted[layer], case.batch * expected)
                )
        record += rows
        for row in rows:
            if row.rows != row.expected_rows:
                raise CheckFailedError(
                    f"{path}: {row.layer} took {row.rows} rows at level {row.level}, "
                    f"not {row.expected_rows}"
                )
        total = sum(row.rows for row in rows if row.layer == "blocks.0.key_value")
        positions[path] = total // case.batch
    return "positions a layer: " + ", ".join(f"{n} {path}" for path, n in positions.items())
