import json
import subprocess
import sys

import gguf
import pytest
from support.families import tiny

import draftgate
from draftgate.bench import llama_cpp
from draftgate.bench.gguf_file import write_gguf
from draftgate.bench.requests import Run, pool
from draftgate.bench.steps import measure_steps
from draftgate.bench.text import _peer
from draftgate.cli import main

TINY = ["bench", "--model", "builtin:tiny", "--tokens", "12", "--contexts", "40"]


@pytest.mark.slow
def test_bench_runs_every_method_without_the_workflow_packages(tmp_path):
    barred = [
        "snakemake",
        "hydra",
        "omegaconf",
        "mlflow",
        "pandas",
        "pyarrow",
        "pydantic",
        "psutil",
    ]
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
        *("lookup", "auto", "assistant", "auto with n-grams"),
    }


def test_the_tables_name_each_category_and_what_was_not_run(capsys, monkeypatch):
    monkeypatch.setattr(llama_cpp.shutil, "which", lambda name: None)
    assert main([*TINY, "--per-category", "1"]) == 0
    text = capsys.readouterr().out
    assert all(f"| {category} " in text for category in ("copy", "edit", "continue"))
    assert "llama.cpp was not run: llama-bench is not on PATH" in text


def test_a_timed_prompt_never_feeds_the_ngrams_under_another_id(tmp_path, capsys):
    def file(name, *texts):
        rows = [{"prompt": text, "document": f"{name}-{text}"} for text in texts]
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return str(tmp_path / name)

    line = [*TINY, "--prompts", file("timed.jsonl", "Name a river."), "--ngram-prompts", "5"]
    assert main([*line, "--ngram-file", file("same.jsonl", "name a  river.")]) != 0
    assert "no prompts are left for the n-grams" in capsys.readouterr().err
    assert main([*line, "--ngram-file", file("other.jsonl", "Name a hill.")]) == 0
    assert "auto with n-grams" in capsys.readouterr().out


def test_a_mismatch_is_shown_with_its_margin_and_fails_the_command(capsys, monkeypatch):
    monkeypatch.setattr("draftgate.decoding.request.argmax", lambda logits: int(logits.argmin()))
    assert main([*TINY, "--per-category", "1", "--drafters", "lookup"]) == 1
    assert "lookup, prompt 1: Mismatch(position=0, expected_token=" in capsys.readouterr().out


def test_figures_are_pooled_and_decode_only_leaves_out_the_first_token():
    def run(method, passes, total_ms):
        return Run(0, "c", method, 11, passes, 100.0, total_ms, False, "identical")

    runs = [run("generate", 10, 600), run("ordinary", 10, 200), run("auto", 4, 150)]
    found = pool(runs, "auto")
    assert (found.over_generate, found.gain, found.decode_gain) == pytest.approx((4, 4 / 3, 2))
    assert found.tokens_per_pass == 2.5


def test_the_gguf_holds_every_matrix_in_16_bits(tmp_path):
    model = tiny("llama")
    write_gguf(model, tmp_path / "model.gguf")
    tensors = gguf.GGUFReader(tmp_path / "model.gguf").tensors
    expected = sum(one.numel() * (2 if one.ndim > 1 else 4) for one in model.parameters())
    assert sum(tensor.n_bytes for tensor in tensors) == expected


@pytest.mark.parametrize(
    ("listed", "said"),
    [
        ("SSE3 = 1 | AVX = 1 | AVX2 = 1", "b7 abc (SSE3, AVX, AVX2) with F16 weights"),
        ("SSE3 = 1 | AVX2 = 0", "b7 abc (SSE3): it lacks this processor's AVX, AVX2"),
        (None, "b7 abc (unknown instructions): no llama-server"),
    ],
)
def test_a_peer_gets_a_ratio_only_if_it_has_this_processors_instructions(
    tmp_path, monkeypatch, listed, said
):
    prints = {"llama-bench": '[{"avg_ts": 50, "build_number": 7, "build_commit": "abc"}]'}
    if listed:
        prints["llama-server"] = f"system_info: n_threads = 1 / 2 | CPU : {listed} |"
    for name, line in prints.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{line}'\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setattr(llama_cpp.shutil, "which", lambda name: tmp_path / name)
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: {"avx": True, "avx2": True})
    target = draftgate.load_target("builtin:tiny", "transformers")
    text = _peer(measure_steps(target, tiny("llama"), [20]))
    assert said in text
    assert ("as fast" in text) == ("F16" in said)
