import contextlib
import dataclasses
import json
import os
import shutil
import sys
from types import SimpleNamespace

import psutil
import pytest
from pydantic import TypeAdapter

from draftgate.bench import llama_cpp
from draftgate.bench.ik_llama import IkServer
from draftgate.bench.records import Benchmark
from draftgate.bench.samples import Sample
from draftgate.bench.text import render
from draftgate.bench.tuning import Tuning, projected_tokens_per_s
from draftgate.cli import main
from draftgate.decoding.trace import Result
from draftgate.errors import ServerError, UnsupportedError
from draftgate.targets.tiny import tiny_config, tiny_model, tiny_tokenizer

SMALL = ["--tokens", "12", "--contexts", "40", "--prefills", "--count", "2", "--tune-prompts", "2"]


class Scripted:
    """A peer whose token takes the sum of its options, in ms."""

    name = "scripted"

    def __init__(self):
        self.knobs = {"a": ("5", "3", "unknown"), "fixed": ("1",), "b": ("2", "crashes", "4")}
        self.speculation = {"c": ("0", "-2")}
        self.running = 0

    def command(self, choice):
        return " ".join(choice.values())

    @contextlib.contextmanager
    def open(self, choice):
        def answer(query):
            if "crashes" in choice.values() and query.prompt[0] == 2:
                raise ServerError("it crashed")
            token_ms = sum(int(one) for one in choice.values() if one != "crashes")
            count = query.max_new_tokens
            return Result([0] * count, "length", [], 10, 10 + (count - 1) * token_ms)

        if "unknown" in choice.values():
            raise ServerError("no such flag")
        self.running += 1
        yield SimpleNamespace(answer=answer)
        self.running -= 1


def test_the_search_keeps_each_knobs_fastest_option_and_records_every_trial():
    peer, trials = Scripted(), []
    samples = [Sample("c", [token], str(token)) for token in (1, 2)]
    tuning = Tuning(samples, SimpleNamespace(tokens=11, tune_tokens=6), trials)
    plain, drafting = tuning.best_choices(peer)
    assert (plain, drafting) == ({"a": "3", "fixed": "1", "b": "2"}, plain | {"c": "-2"})
    assert {one.tried: one.failure for one in trials if one.failure} == {
        "unknown 1 2": "no such flag",
        "3 1 crashes": "it crashed",
    }
    assert len(trials) == 8
    assert trials[-1].tokens_per_s == pytest.approx(11e3 / (10 + 10 * 4))
    assert peer.running == 0
    assert tuning.best_choices(Scripted()) == (plain, drafting)
    assert trials[8:] == trials[:8]  # Another precision takes nothing over from the first.


def test_a_shortened_request_is_rated_as_a_whole_one():
    def rate(count):
        return projected_tokens_per_s([Result([0] * count, "length", [], 90, 80 + 10 * count)], 100)

    assert rate(5) == rate(100) == pytest.approx(100e3 / 1080)


@pytest.mark.parametrize(
    ("listed", "refusal"),
    [
        ("SSE3 = 1 | AVX = 1 | AVX2 = 1", None),
        ("SSE3 = 1 | AVX2 = 0", r"7 \(abc\), with SSE3, lacks this processor's AVX, AVX2"),
        (None, "does not say which instructions"),
    ],
)
def test_a_peer_gets_a_ratio_only_if_it_has_this_processors_instructions(
    tmp_path, monkeypatch, listed, refusal
):
    line = f"system_info: n_threads = 1 / 2 | CPU : {listed} |" if listed else ""
    (program := tmp_path / "llama-server").write_text(
        f"#!/bin/sh\necho 'version: 7 (abc)'\necho '{line}'\n"
    )
    program.chmod(0o755)
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: {"avx": True, "avx2": True})
    with pytest.raises(UnsupportedError, match=refusal) if refusal else contextlib.nullcontext():
        build = llama_cpp.fair_build("llama.cpp", str(program), tmp_path)
        assert build == "llama.cpp 7 (abc), with SSE3, AVX, AVX2"


@pytest.mark.slow
def test_the_real_server_is_tuned_timed_and_stopped(tmp_path, monkeypatch, capsys):
    if not shutil.which("llama-server"):
        assert not os.environ.get("CI"), "CI must run this test; .ci/run installs llama-server"
        pytest.skip("llama-server is not on PATH; conda-forge's llama.cpp has it")
    model, tokenizer = tiny_model().requires_grad_(False), tiny_tokenizer()
    letters = tokenizer.encode("abcdefghijklmnop")  # The server refuses broken UTF-8.
    rows = 3 * model.lm_head.weight[letters]
    model.lm_head.weight.zero_()[letters] = rows
    for part in (model, tokenizer):
        part.save_pretrained(folder := str(tmp_path / "model"))
    monkeypatch.setattr("torch.cpu.get_capabilities", dict)  # Any build will do here.
    monkeypatch.setattr(llama_cpp.LlamaServer, "KNOBS", {"odd": ("--no-such-flag", "-fa off")})
    sizes = {"draft": ("3 0",), "n-grams": ("ngram-simple",), "sizes": ("1 3",)}
    monkeypatch.setattr(llama_cpp.LlamaServer, "ASSISTED", sizes)
    monkeypatch.setattr(llama_cpp, "_FORMATS", {16: ("F16",), 8: ("Q8_0",)})
    before = psutil.Process().children(recursive=True)
    line = ["--assistant", folder, "--no-bare-assistant", "--drafters", "--generate-prompts", "0"]
    raw = tmp_path / "raw.json"
    assert main(["bench", "--model", folder, *SMALL, *line, "--json", str(raw)]) == 0
    assert psutil.Process().children(recursive=True) == before

    found = TypeAdapter(Benchmark).validate_json(raw.read_bytes())
    assert [arm.bits for arm in found.peers] == [16, 16, 8, 8]
    plain, drafting = (arm.command for arm in found.peers[:2])
    assert drafting.startswith(f"{plain} --spec-type ngram-simple,draft-simple")
    assert [bool(one.failure) for one in found.trials] == [True, False] * 2
    theirs = [run for run in found.runs if run.method.startswith("llama.cpp")]
    assert [run.tokens for run in theirs] == [12] * 8
    assert all(0 < run.prefill_ms < run.total_ms for run in theirs)
    assert "identical" in {run.identity for run in theirs}
    assert f"`{drafting}`" in capsys.readouterr().out
    found.other_cores.clear()  # Other tests run beside this one.
    quiet, spinning = (render(dataclasses.replace(found, idle_cores=one)) for one in (0.0, 0.9))
    assert "Our best is auto with assistant, declared beforehand." in quiet
    assert "Over the fastest peer in 8 bits (llama.cpp Q8_0" in quiet
    assert "fastest peer" not in spinning
    assert "kept 0.90 cores busy" in spinning


IK_SERVER = """
import json, sys
from http.server import BaseHTTPRequestHandler, HTTPServer

if "--version" in sys.argv or "-v" in sys.argv:
    sys.exit('version: 3 (abc)\\nINFO system info | system_info="AVX = 1 | NEON = 0 | "')
drafts = any(word.startswith("suffix:n_min=1,n_max=3,suffix_min_match_len=2") for word in sys.argv)

class Handler(BaseHTTPRequestHandler):
    def do_GET(self, reply={}):
        self.send_response(200)
        self.send_header("Content-Length", len(body := json.dumps(reply).encode()))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/tokenize":
            return self.do_GET({"tokens": [*asked["content"].encode()]})
        timings = {"prompt_ms": 0.01, "draft_n_accepted": int(drafts)}
        counts = {"tokens_predicted": asked["n_predict"], "timings": timings}
        self.do_GET({"content": "OUR", "stopped_eos": drafts, **counts})

HTTPServer(("127.0.0.1", int(sys.argv[sys.argv.index("--port") + 1])), Handler).serve_forever()
"""


@pytest.mark.slow
def test_a_peer_that_shows_no_ids_is_counted_by_its_own_figure_and_compared_by_text(
    tmp_path, monkeypatch
):
    (program := tmp_path / "ik server").write_text(f"#!{sys.executable}{IK_SERVER}")
    program.chmod(0o755)
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: {"avx": True})
    monkeypatch.setattr(llama_cpp, "_convert", lambda *_: None)
    monkeypatch.setattr(llama_cpp.shutil, "which", {str(program): str(program)}.get)
    monkeypatch.setattr(IkServer, "KNOBS", {})
    monkeypatch.setattr(IkServer, "FREE", {"n-grams": ("suffix",), "sizes": ("2 3",)})
    monkeypatch.setattr(type(tiny_tokenizer()), "decode", lambda *_, **__: "OURS")
    raw = tmp_path / "raw.json"
    line = ["--ik-llama", str(program), "--peer-bits", "8", "--generate-prompts", "0"]
    assert main(["bench", "--model", "builtin:tiny", *SMALL, *line, "--json", str(raw)]) == 0
    found = TypeAdapter(Benchmark).validate_json(raw.read_bytes())
    assert found.changed_by_ours == {"lookup": 0, "auto": 0}
    assert {arm.build for arm in found.peers} == {"ik_llama.cpp 3 (abc), with AVX"}
    theirs = [run for run in found.runs if run.method.startswith("ik")]
    assert {(run.method, run.tokens, run.identity, run.changed) for run in theirs} == {
        ("ik_llama.cpp Q8_0", 12, "identical", False),  # It was cut short at the limit.
        ("ik_llama.cpp Q8_0, speculation", len("OUR") + 1, "differs", False),  # It ended early.
    }


def test_a_peer_s_program_that_is_not_there_is_refused_before_any_work(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["bench", "--ik-llama", str(tmp_path / "absent")])
    assert "is not a program" in capsys.readouterr().err


@pytest.fixture
def exports(tmp_path):
    for name in ("fp16", "int8"):
        tiny_config().save_pretrained(tmp_path / name)
    return ["bench", "--model", "builtin:tiny", *SMALL, "--openvino", str(tmp_path)]


@pytest.fixture
def genai(monkeypatch):
    """A stand-in for the package. Prompt lookup changes its answer. Gives the prompts by load."""
    asked = []

    def pipeline(path, device, scheduler_config, **properties):
        assert not scheduler_config.enable_prefix_caching
        asked.append(own := [])

        def generate(prompt, config):
            own.append(prompt.tolist())
            tokens = [int("prompt_lookup" in properties)] * config.max_new_tokens
            metrics = SimpleNamespace(get_ttft=lambda: SimpleNamespace(mean=1e-6))
            return SimpleNamespace(tokens=[tokens], perf_metrics=metrics)

        stops = SimpleNamespace(stop_token_ids={1})
        return SimpleNamespace(generate=generate, get_generation_config=lambda: stops)

    configs = {"SchedulerConfig": SimpleNamespace, "GenerationConfig": SimpleNamespace}
    package = SimpleNamespace(__version__="9", LLMPipeline=pipeline, **configs)
    monkeypatch.setitem(sys.modules, "openvino_genai", package)
    monkeypatch.setitem(sys.modules, "openvino", SimpleNamespace(Tensor=lambda array: array))
    monkeypatch.setattr(llama_cpp.shutil, "which", lambda name: None)
    return asked


def test_a_second_peer_meets_each_timed_prompt_once_and_its_changes_are_counted(
    exports, genai, tmp_path
):
    raw = tmp_path / "raw.json"
    assert main([*exports, "--peer-bits", "8", "--generate-prompts", "0", "--json", str(raw)]) == 0
    runs = [run for run in json.loads(raw.read_text())["runs"] if "OpenVINO" in run["method"]]
    assert {(run["method"], run["identity"], run["changed"]) for run in runs} == {
        ("OpenVINO int8", "differs", False),
        ("OpenVINO int8, speculation", "differs", True),
    }
    *tuning, plain, drafting = genai
    _, *timed = plain
    assert (len(timed), drafting) == (2, plain)
    assert not any(prompt in own for prompt in timed for own in tuning)


def test_wrong_exports_are_refused_before_any_work(exports, genai, tmp_path, capsys, monkeypatch):
    assert main([*exports, "--assistant", "builtin:tiny"]) != 0
    assert "draft holds no exported model" in capsys.readouterr().err
    (tmp_path / "int8" / "config.json").write_text('{"hidden_size": 64}')
    assert main(exports) != 0
    assert "int8 is an export of another model" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "openvino_genai", None)
    assert main(exports) != 0
    assert "needs the package openvino-genai" in capsys.readouterr().err
