"""The real llama-server, on a tiny random model."""

import contextlib
import json
import os
import shutil
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import torch
from support.mtp import write_mtp_model
from support.requests import run_jobs as run_jobs
from support.standin import running

from draftgate.backends.protocol import Query
from draftgate.backends.servers.answers import UNSEEN
from draftgate.backends.servers.llama_cpp import LlamaCpp
from draftgate.backends.servers.running import close_server, open_server
from draftgate.backends.servers.server import RequestOptions
from draftgate.bench.gguf_file import write_gguf
from draftgate.settings.server import ClientSettings, ConnectionSettings, Endpoint
from draftgate.targets.tiny import tiny_model, tiny_tokenizer
from draftgate.workloads.records import Prompt

NGRAMS = "--spec-type ngram-simple --spec-ngram-simple-size-n 1 --spec-ngram-simple-size-m 4"


def model_of(letters, jitter=0.0):
    """Its outputs keep to these letters, and so repeat enough to be drafted."""
    model, tokenizer = tiny_model().requires_grad_(False), tiny_tokenizer()
    ids = [token for letter in letters for token in tokenizer.encode(letter)]
    head = model.lm_head.weight
    rows = 3 * head[ids] + jitter * torch.randn(
        len(ids), 32, generator=torch.Generator().manual_seed(0)
    )
    head.zero_()
    head[ids] = rows
    return model


def speller(word):
    """It writes `word` over and over, a byte at a time."""
    model, ids = tiny_model().requires_grad_(False), tiny_tokenizer().encode(word)
    for layer in model.model.layers:
        layer.self_attn.o_proj.weight.zero_()
        layer.mlp.down_proj.weight.zero_()
    model.model.embed_tokens.weight[:] = torch.eye(32)[len(ids) - 1]
    model.model.embed_tokens.weight[ids] = torch.eye(32)[: len(ids)]
    model.lm_head.weight.zero_()
    model.lm_head.weight[ids[1:] + ids[:1]] = torch.eye(32)[: len(ids)]
    return model


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    if not shutil.which("llama-server"):
        assert not os.environ.get("CI"), "CI must run these tests; .ci/run installs llama-server"
        pytest.skip("llama-server is not on PATH; conda-forge's llama.cpp has it")
    folder, letters = tmp_path_factory.mktemp("gguf"), "abcdefghijklmnopqrstuvwx"
    models = {
        "same": model_of(letters),
        "other": model_of(letters, 0.5),
        "accents": speller("aé€"),
    }
    for name, model in models.items():
        write_gguf(model, folder / f"{name}.gguf", tiny_tokenizer())
    return {name: f"llama-server -m {folder / name}.gguf -t 1 -c 4096" for name in models}


@contextlib.contextmanager
def started(command, folder):
    settings = ClientSettings(dialect="llama.cpp")
    server = open_server(
        "one", Endpoint(command=command), settings, ConnectionSettings(), folder / "log"
    )
    try:
        yield server
    finally:
        close_server(server)


def proxy(server, flaw):
    """Passes everything on to `server`, but for one planted fault in the whole replies."""
    base = str(server.connection._client.base_url).rstrip("/")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def forward(path, body):
        data = body and json.dumps(body).encode()
        with direct.open(urllib.request.Request(base + path, data), timeout=60) as reply:
            return reply.read(), reply.headers["Content-Type"]

    def spoiled(body):
        asked = body | {"n_predict": body["n_predict"] + (flaw == "overrun")}
        reply = json.loads(forward("/completion", asked)[0])
        tokens = reply["tokens"]
        if flaw == "drop" and len(tokens) > 8:
            del tokens[6]
        for at in range(4, len(tokens) - 1) if flaw == "runner_up" else ():
            scores = server.scores(body["prompt"] + tokens[:at], cached=False)
            best, second = sorted(scores, key=scores.get, reverse=True)[:2]
            if scores[best] - scores[second] > 0.5:  # And go on faithfully from there.
                rest = Query([*body["prompt"], *tokens[:at], second], len(tokens) - at - 1)
                tokens[at:] = [second, *server.exchange(rest, RequestOptions()).tokens]
                break
        return json.dumps(reply).encode(), "application/json"

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
            whole = self.path == "/completion" and not body["stream"]
            content, kind = spoiled(body) if whole else forward(self.path, body)
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    return running(ThreadingHTTPServer(("127.0.0.1", 0), Handler))


def test_the_gguf_gives_the_frameworks_prompt_and_scores(commands, tmp_path):
    messages, tokenizer = [{"role": "user", "content": "Grüße, 123!"}], tiny_tokenizer()
    with started(commands["same"], tmp_path) as server:
        prompt = server.encode(Prompt.of(messages))
        scores = server.scores(prompt, cached=False)
    assert (
        prompt == tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    )
    expected = (
        model_of("abcdefghijklmnopqrstuvwx")(torch.tensor([prompt])).logits[0, -1].log_softmax(0)
    )
    assert list(scores.values()) == pytest.approx(expected[list(scores)].tolist(), abs=0.05)


def test_a_stream_counts_the_tokens_that_it_hides(commands, tmp_path):
    with started(commands["accents"], tmp_path) as server:
        query = Query(server.encode(Prompt.of([{"role": "user", "content": "é"}])), 40)
        streamed, whole = (
            server.answer(query).tokens,
            server.exchange(query, RequestOptions()).tokens,
        )
        hidden = streamed.index(UNSEEN)
        scores = server.scores([*query.prompt, *whole[:hidden]], cached=False)
        rest = server.continuation(Query([*query.prompt, *whole[:4]], 36))
    assert rest.tokens == whole[4:]  # From inside the euro sign.
    assert len(streamed) == len(whole) == 40
    assert all(ours in (UNSEEN, theirs) for ours, theirs in zip(streamed, whole, strict=True))
    assert max(scores, key=scores.get) == whole[hidden]


def test_a_stream_ends_at_a_stop_string_as_a_whole_reply_does_and_counts_its_reuse(
    commands, tmp_path
):
    with started(commands["same"], tmp_path) as server:
        prompt = server.encode(Prompt.of([{"role": "user", "content": "Tides"}]))
        text = server.exchange(Query(prompt, 30), RequestOptions()).seen.text
        query = Query(prompt, 30, stop=(f"{text[2:4]}~", text[12:16]))
        whole = server.exchange(query, RequestOptions())
        streamed = server.exchange(query, RequestOptions(stream=True, cached=True))
        assert "Tides" in server.decode(prompt)
    assert (whole.stop_reason, whole.seen.text) == ("stop_string", text.partition(text[12:16])[0])
    assert (streamed.tokens, streamed.seen.text) == (whole.tokens, whole.seen.text)
    assert (whole.reused_tokens, streamed.reused_tokens) == (0, len(prompt) - 1)


@pytest.mark.slow
def test_planted_faults_are_caught_and_honest_drafts_are_timed(study, commands, tmp_path):
    plain = commands["same"]
    arms = {
        "honest": f"{plain} {NGRAMS}",
        "twin": plain,
        "weights": f"{commands['other']} {NGRAMS}",
    }
    with contextlib.ExitStack() as stack:
        behind = stack.enter_context(started(arms["honest"], tmp_path))
        reference = stack.enter_context(started(plain, tmp_path))
        behind.scores = reference.scores
        for flaw in ("drop", "overrun", "runner_up"):
            port = stack.enter_context(proxy(behind, flaw)).server_port
            arms[flaw] = SimpleNamespace(url=f"http://127.0.0.1:{port}")
        summary = study.on("llama.cpp", plain, **arms).run().manifest.summary
        reasons = {row.arm: row.reason for row in study.evidence("server_gate").records("arms")}
    outcomes = summary["server"]["arms"]
    assert outcomes.pop("honest") in ("identical", "rounding")
    assert outcomes == dict.fromkeys(["weights", "drop", "overrun", "runner_up"], "fault") | {
        "twin": "no_drafts"
    }
    assert "for a budget of" in reasons["overrun"]
    assert "has a regret of" in reasons["runner_up"]
    assert summary["server"]["flags"] == NGRAMS
    assert summary["subject"].startswith("llama.cpp b")
    assert summary["load"]["clients"] == 4


@pytest.mark.slow
def test_every_preset_starts_and_none_has_a_fault(study, commands):
    draft = commands["other"].split()[2]
    study.on("llama.cpp", commands["same"], f"server.draft_model={draft}")
    study.settings.append(f"server.presets=[{','.join(LlamaCpp.PRESETS)}]")
    summary = study.run("server_gate").manifest.summary
    assert (len(summary["arms"]), summary["left_out"]) == (6, {})
    assert "fault" not in summary["arms"].values()


@pytest.mark.slow
def test_our_replay_gives_the_counts_of_the_real_lookups(study, commands):
    settings = "decoding.max_new_tokens=96", "decision.clients=null"
    gate = study.on("llama.cpp", commands["same"], *settings).run("server_gate")
    assert sum(gate.manifest.summary["searched"]["methods"].values()) > 100
    assert gate.manifest.verdict == "passed"
    laps = gate.frame("laps").dropna()
    exact = laps[laps["arm"].str.match("ngram_(simple|mod)")]
    assert exact["drafted"].sum() > 0
    assert exact["replayed_drafted"].sum() == pytest.approx(exact["drafted"].sum(), rel=0.15)


@pytest.mark.slow
def test_a_checkpoints_own_mtp_layers_are_found_and_run(study, commands, tmp_path):
    write_mtp_model(tmp_path / "mtp.gguf")
    study.on("llama.cpp", f"llama-server -m {tmp_path / 'mtp.gguf'} -t 1 -c 4096 -np 1")
    gate = study.run("server_gate", "decision.clients=null")
    assert gate.manifest.summary["searched"]["methods"]["MTP layers"] == 8
    assert gate.frame("laps").query("arm == 'mtp_8'")["drafted"].sum() > 0
    own = gate.frame("standings").set_index("arm").loc["mtp_3", "flags"]
    assert own.startswith("--spec-type draft-mtp --spec-draft-n-max 3")


@pytest.mark.slow
def test_the_openai_dialect_reads_llama_server_too(study, commands):
    plain = commands["same"]
    summary = (
        study.on("openai", plain, honest=f"{plain} {NGRAMS}", twin=plain)
        .run("server_gate")
        .manifest.summary
    )
    assert summary["arms"]["honest"] in ("identical", "rounding")
    assert summary["arms"]["twin"] == "no_drafts"


@pytest.mark.slow
def test_a_trained_head_is_timed_on_the_server_or_the_verdict_says_why_not(
    commands, run_jobs, tmp_path
):
    model_of("abcdefghijklmnopqrstuvwx").save_pretrained(tmp_path / "model")
    tiny_tokenizer().save_pretrained(tmp_path / "model")
    decided = run_jobs(
        "go_no_go",
        *("server.dialect=llama.cpp", f"server.ordinary.command={commands['same']}"),
        *(f"server.arms.ngrams.flags={NGRAMS}", "server.local_tokenizer=true"),
        *(f"target.model={tmp_path / 'model'}", "workload.shipped=[open]", "pilot.bases=[eagle]"),
        *("decision.max_contention=100", "decision.clients=null", "server.gate.prompts=2"),
    )
    training = decided.manifest.summary["training"]
    pilot = decided.upstream("drafter_pilot")
    if training["cause"] == "not_served":  # conda-forge's build lists the method, and lacks it.
        assert "the server does not run an EAGLE-3 head" in training["reason"]
        assert "unknown model architecture" in "".join(
            log.read_text() for log in pilot.upstream("pilot_plan").folder.glob("logs/*.log")
        )
    else:
        assert "draft-eagle3 -md head.gguf" in training["flags"]
        assert pilot.upstream("head_sweep").frame("rates")["hit_rate"].max() > 0
        assert decided.frame("training")["slope"].notna().all()
