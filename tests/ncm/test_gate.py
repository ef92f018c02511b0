import subprocess
import sys

import pytest
import torch

from draftgate.errors import ConfigError
from draftgate.ncm.cache import PrefixCache
from draftgate.ncm.config import CodecConfig, GeneratorConfig
from draftgate.ncm.gate import gate_models, run_gate
from draftgate.ncm.generator import Generator, Prefix
from draftgate.ncm.layers import KeysValues
from draftgate.ncm.model import NextConceptModel
from draftgate.ncm.row_counts import count_rows

SMALL = NextConceptModel(CodecConfig(5, (1, 4), 8, 8, 2, 0, 0), GeneratorConfig(5, 7, 8, 2, 2))


def failed_checks(new_cache=PrefixCache):
    result = run_gate({"small": SMALL}, (1, 3), seed=0, new_cache=new_cache)
    return {row.check for row in result.checks if not row.passed}


def outliving_cache(key):
    """A cache that outlives its generation, and tells requests apart only by `key`."""
    store = {}

    class Stale:
        def read(self, generator, prefix):
            found = key(generator, prefix)
            if found not in store:
                store[found] = generator.encode_prefix(prefix)
            return store[found]

    return Stale


def all_but(forgotten):
    def key(generator, prefix):
        weights = generator.prefix_embedding.weight
        rows = prefix.tokens.tolist()
        parts = {
            "weights": float(weights.detach()[0, 0].bfloat16()),
            "dtype": weights.dtype,
            "last token": sorted(row[-1] for row in rows),
            "other tokens": sorted(row[:-1] for row in rows),
            "order": [row[:-1] for row in rows],
            "mask": None if prefix.mask is None else prefix.mask.tolist(),
        }
        del parts[forgotten]
        return repr(parts)

    return key


def test_the_real_cache_passes_every_check():
    result = run_gate(gate_models(seed=0), (1, 3), seed=0)
    assert [row for row in result.checks if not row.passed] == []
    assert len({row.check for row in result.checks}) == 12
    assert not failed_checks()


@pytest.mark.parametrize(
    ("forgotten", "check"),
    [
        ("weights", "changed_model"),
        ("dtype", "changed_dtype"),
        ("last token", "changed_prefix"),
        ("order", "batch_permutation"),
        ("mask", "blank_cells"),
    ],
)
def test_a_stale_cache_fails_the_check_for_what_it_forgot(forgotten, check):
    failed = failed_checks(outliving_cache(all_but(forgotten)))
    assert check in failed
    assert "cached_logits" not in failed


def test_a_cache_that_recomputes_fails_on_row_counts_alone():
    class Recomputing(PrefixCache):
        def read(self, generator, prefix):
            generator.encode_prefix(prefix)
            return super().read(generator, prefix)

    assert failed_checks(Recomputing) == {"prefix_work"}


def test_a_prefill_outside_the_forwards_fails_on_row_counts_alone(monkeypatch):
    generate = NextConceptModel.generate

    def prefilling(self, prefix, *args):
        with torch.no_grad():
            self.generator.encode_prefix(prefix)
        return generate(self, prefix, *args)

    monkeypatch.setattr(NextConceptModel, "generate", prefilling)
    assert failed_checks() == {"prefix_work"}


def test_a_cache_that_draws_a_random_number_fails():
    class Drawing(PrefixCache):
        def __init__(self):
            super().__init__()
            torch.rand(1)

    assert failed_checks(Drawing) == {"random_stream"}


def test_a_cache_that_is_off_by_one_rounding_step_fails():
    class Nudged(PrefixCache):
        def read(self, generator, prefix):
            layers = super().read(generator, prefix)
            return [KeysValues(k, v.nextafter(v + 1)) for k, v in layers]

    assert "cached_logits" in failed_checks(Nudged)


def test_a_model_that_masks_blanks_fails(monkeypatch):
    forward = Generator.forward

    def masking(self, prefix, contexts, first_level, source):
        mask = prefix.tokens != 0
        mask[:, 0] = True
        masked = Prefix.of(prefix.tokens, mask)
        return forward(self, masked, contexts, first_level, source and PrefixCache())

    monkeypatch.setattr(Generator, "forward", masking)
    assert {"blank_cells", "padding_mask"} <= failed_checks()


def test_the_9x9_shape_runs_395_positions_instead_of_1286():
    levels = (1, 2, 4, 6, 9, 13, 18, 26, 37, 50, 67, 81)
    model = NextConceptModel(
        CodecConfig(10, levels, 16, 4, 1, 0, 0), GeneratorConfig(81, 10, 4, 1, 2)
    )
    totals = []
    for path in (PrefixCache, None):
        with count_rows(model.generator) as counts:
            model.generate(Prefix.of(torch.zeros(1, 81, dtype=torch.long)), path)
        totals.append(sum(forward["blocks.0.expand"] for forward in counts.forwards))
    assert totals == [395, 1286]


def test_one_batch_size_is_too_few():
    with pytest.raises(ConfigError, match="two batch sizes"):
        run_gate({"small": SMALL}, (4, 4), seed=0)


def test_the_gate_imports_no_training_bench_or_workflow_code():
    script = "import sys, draftgate.ncm.gate; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    apart = {f"draftgate.ncm.{name}" for name in ("paired", "memory", "sudoku")}
    assert "draftgate.ncm.cache" in loaded
    assert not set(loaded) & (
        apart | {"draftgate.training", "draftgate.prefix_cache", "pydantic", "pandas", "mlflow"}
    )
