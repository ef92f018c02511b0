import contextlib
import dataclasses
import json
import math
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import gguf
import pandas as pd
import pytest
import torch
from pydantic import TypeAdapter
from support.families import tiny
from torch.utils.flop_counter import FlopCounterMode

import draftgate
from draftgate.bench import llama_cpp
from draftgate.bench.gguf_file import write_gguf
from draftgate.bench.limits import Roofline
from draftgate.bench.ratios import (
    CONFIDENCE,
    MOST_OTHER_CORES,
    RESAMPLES,
    decode_only,
    ratio,
    tokens_per_s,
)
from draftgate.bench.records import Benchmark, Run
from draftgate.bench.samples import draw
from draftgate.bench.steps import WIDTHS, flops
from draftgate.bench.text import render
from draftgate.cli import main
from draftgate.errors import ConfigError, UnsupportedError
from draftgate.host.contention import Contention
from draftgate.settings.load import load_config
from draftgate.stats.bootstrap import Bootstrap, throughput_ratio
from draftgate.stats.interval import Ratio
from draftgate.targets.fused.engine import FusedTarget
from draftgate.targets.protocol import TargetInfo
from draftgate.workloads.records import Prompt

TINY = ["bench", "--model", "builtin:tiny", "--tokens", "12", "--contexts", "40"]
ALONE = [*TINY, "--peer-bits"]
TODAY = SimpleNamespace(resamples=RESAMPLES, settings=SimpleNamespace(seed=0))


@pytest.mark.slow
def test_bench_runs_every_method_without_snakemake_or_mlflow(tmp_path):
    barred = ["snakemake", "mlflow"]
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({barred}))\n"
        "from draftgate.cli import main; sys.exit(main(sys.argv[1:]))"
    )
    extra = ["--per-category", "1", "--assistant", "builtin:tiny", "--ngram-prompts", "3", "--json"]
    done = subprocess.run(
        [sys.executable, "-c", code, *TINY, *extra, tmp_path / "raw.json"], capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    runs = json.loads((tmp_path / "raw.json").read_text())["runs"]
    assert {run["identity"] for run in runs} == {"identical"}
    assert {run["method"] for run in runs} == {
        *("generate", "generate, prompt lookup", "generate, assisted", "ordinary", "no proposal"),
        *("lookup", "auto", "assistant", "auto with n-grams", "auto with assistant"),
    }


@pytest.mark.slow
def test_the_tables_name_each_category_and_what_was_not_run(capsys, monkeypatch):
    monkeypatch.setattr(llama_cpp.shutil, "which", lambda name: None)
    assert main([*TINY, "--per-category", "1"]) == 0
    text = capsys.readouterr().out
    assert all(f"| {category} " in text for category in ("copy", "edit", "continue"))
    assert "| prefill of 512 rows " in text
    assert "llama.cpp was not run: llama-server is not on PATH" in text


@pytest.mark.slow
def test_a_timed_prompt_never_feeds_the_ngrams_under_another_id(tmp_path, capsys):
    def file(name, *texts):
        rows = [{"prompt": text, "document": f"{name}-{text}"} for text in texts]
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return str(tmp_path / name)

    line = [*ALONE, "--prompts", file("timed.jsonl", "Name a river."), "--ngram-prompts", "5"]
    assert main([*line, "--ngram-file", file("same.jsonl", "name a  river.")]) != 0
    assert "no prompts are left for the n-grams" in capsys.readouterr().err
    assert main([*line, "--ngram-file", file("other.jsonl", "Name a hill.")]) == 0
    assert "auto with n-grams" in capsys.readouterr().out


@pytest.mark.slow
def test_a_mismatch_is_shown_with_its_margin_and_fails_the_command(capsys, monkeypatch):
    monkeypatch.setattr("draftgate.decoding.request.argmax", lambda logits: int(logits.argmin()))
    assert main([*ALONE, "--per-category", "1", "--drafters", "lookup"]) == 1
    assert "lookup, prompt 1: Mismatch(position=0, expected_token=" in capsys.readouterr().out


@pytest.mark.slow
def test_outputs_that_our_speculation_changes_are_counted(capsys, monkeypatch):
    score = FusedTarget._score

    def wrong_with_drafts(own, work, greedy):
        return [-rows if len(rows) > 1 else rows for rows in score(own, work, greedy=False)]

    monkeypatch.setattr(FusedTarget, "_score", wrong_with_drafts)
    main([*ALONE, "--count", "2", "--drafters", "auto", "--generate-prompts", "0"])
    assert "differ from our own without speculation: 2 with auto." in capsys.readouterr().out


def pair(case, base_ms, ms, document=None):
    return [
        Run(case, "c", method, 11, 5, 100.0, total_ms, False, "identical", document=document)
        for method, total_ms in (("ordinary", base_ms), ("auto", ms))
    ]


def test_figures_are_pooled_and_decode_only_leaves_out_the_first_token():
    runs = [*pair(0, 200, 150), *pair(1, 400, 250), pair(2, 9000, 1)[0]]
    assert ratio(TODAY, runs, "auto", "ordinary") == Ratio(pytest.approx(1.5))
    assert ratio(TODAY, runs, "auto", "ordinary", decode_only) == Ratio(pytest.approx(2))
    assert tokens_per_s(runs, "auto", decode_only) == pytest.approx(100)


def test_an_interval_needs_eight_documents_and_not_eight_prompts():
    def found(documents):
        pairs = (pair(case, 300, 180 + 5 * case, case % documents) for case in range(8))
        return ratio(TODAY, [run for one in pairs for run in one], "auto", "ordinary")

    assert 300 / 215 < found(8).low < found(8).value < found(8).high < 300 / 180
    assert found(7) == Ratio(pytest.approx(found(8).value))


def test_an_interval_is_the_one_that_a_study_gives_for_the_same_timings():
    config = load_config([])
    statistics, most = config.statistics, config.decision.max_contention
    assert (statistics.confidence, statistics.resamples, most) == (
        CONFIDENCE,
        RESAMPLES,
        MOST_OTHER_CORES,
    )
    runs = [run for case in range(20) for run in pair(case, 300, 150 + case**2, case // 2)]
    rows = pd.DataFrame(runs).rename(columns={"case": "prompt_id", "total_ms": "ms"})
    sides = (rows[rows["method"] == method] for method in ("auto", "ordinary"))
    studied = throughput_ratio(*sides, Bootstrap(CONFIDENCE, RESAMPLES, seed=0))
    assert studied.low is not None
    assert ratio(TODAY, runs, "auto", "ordinary") == studied


@pytest.mark.parametrize(("others", "stolen", "busy"), [(0.125, 0.0, False), (0.25, 0.25, True)])
@pytest.mark.slow
def test_outside_work_is_recorded_for_each_phase_and_shown_first(
    tmp_path, capsys, monkeypatch, others, stolen, busy
):
    watch = contextlib.nullcontext(Contention(0.0, others, stolen))
    monkeypatch.setattr("draftgate.bench.run.watch_contention", lambda: watch)
    line = ["--count", "2", "--generate-prompts", "0", "--tune-prompts", "1", "--clients", "1"]
    assert main([*ALONE, *line, "--prefills", "--json", str(tmp_path / "raw.json")]) == 0
    found = TypeAdapter(Benchmark).validate_json((tmp_path / "raw.json").read_bytes())
    phases = ("single passes", "tuning", "requests", "load")
    assert found.other_cores == dict.fromkeys(phases, others + stolen)
    assert found.resamples == RESAMPLES
    before_the_tables = capsys.readouterr().out.partition("|")[0]
    assert f"requests {others + stolen:.2f}" in before_the_tables
    assert ("Inconclusive" in before_the_tables) == busy


@pytest.mark.parametrize(
    ("phase", "withheld"), [("requests", True), ("tuning", True), ("load", False)]
)
def test_a_busy_machine_gets_no_ratio_over_a_peer(phase, withheld):
    published = Path(__file__).parents[2] / "docs" / "benchmarks" / "small.json"
    found = TypeAdapter(Benchmark).validate_json(published.read_bytes())
    found.other_cores[phase] = 0.9
    assert ("fastest peer" not in render(found, ["leads"])) == withheld


def test_a_count_is_balanced_over_the_tasks_and_shares_nothing_with_the_tune_prompts():
    categories = ["coding", "math", "writing", "qa", "rag"] * 4
    prompts = [
        Prompt(str(at), category, [{"role": "user", "content": f"Task {at}."}], str(at))
        for at, category in enumerate(categories)
    ]
    copies = [dataclasses.replace(one, document=f"copy {one.id}") for one in prompts]
    asked = {"count": 9, "tune_prompts": 3, "ngram_prompts": 99, "tokens": 4, "seed": 0}
    target = draftgate.load_target("builtin:tiny")
    settings = SimpleNamespace(spec_bench_tasks=True, **asked)
    samples = draw(target, settings, prompts + copies, copies, prompts)
    assert Counter(one.category for one in samples.timed) == {"conversation": 3, "qa": 3, "rag": 3}
    assert len({one.category for one in samples.tune}) == 3
    texts = [tuple(one.tokens) for one in (*samples.timed, *samples.tune, *samples.ngrams)]
    assert len(texts) == len(set(texts)) == 20
    settings.count = 21
    with pytest.raises(ConfigError, match="only 20 prompts"):
        draw(target, settings, prompts + copies, [], [])


def test_the_work_of_a_pass_is_what_torch_counts_less_the_masked_attention():
    model, rows = tiny("llama"), 7
    model.set_attn_implementation("eager")
    with FlopCounterMode(display=False) as counted, torch.no_grad():
        model(torch.arange(rows)[None], logits_to_keep=rows)
    config, by_module = model.config, counted.get_flop_counts()
    rotary = sum(sum(one.values()) for name, one in by_module.items() if "rotary" in name)
    a_key = 4 * config.num_hidden_layers * config.num_attention_heads * config.head_dim
    causal = counted.get_total_flops() - rotary - a_key * rows * (rows - 1) // 2
    assert flops(config, rows, cached=0, scored=rows) == causal
    assert flops(config, rows, cached=10, scored=rows) == causal + a_key * 10 * rows

    # If the first row is not scored, the last layer owes it only a query, a key and a value.
    last = model.model.layers[-1]
    spared = [last.self_attn.o_proj, last.mlp, model.lm_head]
    weights = sum(weight.numel() for part in spared for weight in part.parameters())
    saved = 2 * weights + a_key // config.num_hidden_layers
    assert flops(config, rows, cached=0, scored=rows - 1) == causal - saved


def test_without_the_native_kernel_the_limits_need_no_compiler(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    machine = Roofline(TargetInfo.stand_in("fused", 9, None, True))
    assert 0 < machine.peak_gflops() < math.inf
    assert 0 < machine.read_ms(1000) < math.inf


@pytest.mark.slow
def test_the_sweep_pairs_every_load_and_outputs_off_the_subsample_are_checked_too(tmp_path, capsys):
    line = ["--count", "4", "--generate-prompts", "1", "--clients", "3", "1", "--tune-prompts", "1"]
    assert main([*ALONE, *line, "--json", str(tmp_path / "raw.json")]) == 0
    raw = json.loads((tmp_path / "raw.json").read_text())
    assert [run["check"] for run in raw["runs"] if run["method"] == "auto"] == [
        "generate",
        *["forward"] * 3,
    ]
    assert raw["best"] == max(raw["trials"], key=lambda one: one["tokens_per_s"])["tried"]
    replays = Counter((one["clients"], one["speculation"], one["requests"]) for one in raw["load"])
    assert replays == {(1, False, 2): 4, (1, True, 2): 4, (3, False, 6): 4, (3, True, 6): 4}
    text = capsys.readouterr().out
    assert "9 checked against one forward of the reference" in text
    assert re.search(r"The worst load .* is [13]: [\d.]+x \([\d.]+-[\d.]+\)", text)
    assert main([*ALONE, "--clients", "2", "--drafters"]) != 0
    assert "it needs a drafter" in capsys.readouterr().err


@pytest.mark.slow
def test_a_late_failure_leaves_what_was_measured(tmp_path, monkeypatch):
    def fail(*_):
        raise UnsupportedError("no reference")

    monkeypatch.setattr("draftgate.bench.run._audit", fail)
    raw = tmp_path / "raw.json"
    assert main([*ALONE, "--count", "2", "--generate-prompts", "0", "--json", str(raw)]) != 0
    text = render(TypeAdapter(Benchmark).validate_json(raw.read_bytes()))
    assert "This run did not finish." in text
    assert "Our outputs: 6 not checked." in text
    assert "identical" not in text


def test_a_file_from_before_the_peers_still_renders():
    settings = {"model": "m", "revision": None, "engine": "auto", "device": "cpu", "seed": 0}
    settings |= {"dtype": "float32", "threads": 2, "per_category": 1, "tokens": 11, "max_draft": 8}
    settings |= {"contexts": [9], "drafters": ["auto"], "assistant": None, "ngram_prompts": 0}
    passes = {"context": 9, "verify_ms": dict.fromkeys(WIDTHS, 3.0), "mean_step_ms": 3.0}
    steps = {"passes": [passes | {"added_memory_bytes": 0}], "weight_bytes": 10**7, "floor_ms": 2}
    earlier = {
        "settings": settings,
        "target": dataclasses.asdict(TargetInfo.stand_in("fused", 9, None, True)),
        "threads": 2,
        "steps": steps | {"llama_cpp_ms": 5.0, "llama_cpp_skipped": None},
        "runs": [dict([*dataclasses.asdict(run).items()][:10]) for run in pair(0, 200, 160)],
        **{"not_run": {}, "overlong": 0, "ngram_tokens": 0, "peak_memory_bytes": 10**9},
    }
    text = render(TypeAdapter(Benchmark).validate_json(json.dumps(earlier)))
    assert "at 5.0 GB/s: a step is 1.50x that" in text
    assert re.search(r"\| auto +\| 1 +\| 68.8 +\| 1.25x", text)


def test_the_gguf_holds_every_matrix_in_16_bits(tmp_path):
    model = tiny("llama")
    write_gguf(model, tmp_path / "model.gguf")
    tensors = gguf.GGUFReader(tmp_path / "model.gguf").tensors
    expected = sum(one.numel() * (2 if one.ndim > 1 else 4) for one in model.parameters())
    assert sum(tensor.n_bytes for tensor in tensors) == expected
