"""A model that the server fetches from a hub, here one on loopback."""

from http.server import ThreadingHTTPServer

import huggingface_hub
import pytest
from support import standin

from draftgate.backends.servers import hub
from draftgate.backends.servers.command import Command
from draftgate.errors import EvidenceError
from draftgate.pipeline import runner


class Hub(standin.QuietHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        commit = self.server.commit
        self.send({"id": "org/m", "sha": commit}, 200 if commit else 404)


@pytest.fixture
def served(monkeypatch, tmp_path):
    with standin.running(ThreadingHTTPServer(("127.0.0.1", 0), Hub)) as server:
        server.asked, server.commit = [], "a" * 40
        for name in ("HF_HUB_OFFLINE", "HF_HUB_CACHE", "LLAMA_CACHE"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(hub, "_answer", hub._answer.__wrapped__)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        yield server


def key(study):
    return study.plan().specs["server_gate"].key


@pytest.mark.parametrize(
    ("words", "more"),
    [
        ("serve org/m", []),
        ("--model=org/m", []),
        ("--model-path org/m", []),
        ("-hf org/m:Q8_0", []),
        ("", ["server.draft_model=org/m"]),
        ("""--speculative-config '{"method": "eagle3", "model": "org/m"}'""", []),
    ],
)
def test_a_new_commit_is_another_study(study, served, words, more):
    before = key(study.on("vllm", f"true {words}", *more))
    assert key(study) == before
    served.commit = "b" * 40
    assert key(study) != before


def test_no_other_word_is_sent_to_the_hub(study, served, tmp_path, monkeypatch):
    (tmp_path / "own" / "folder").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    key(study.on("vllm", "true --log-dir a/b --served-model-name c/d --model own/folder"))
    (tmp_path / "start.sh").write_text("cd elsewhere; exec true --model e/f")
    key(study.on("vllm", "sh start.sh"))
    key(study.on("vllm", "sh start.sh --model e/f", "server.draft_model=e/g"))
    key(study.on("vllm", "nice env HF_HUB_OFFLINE=1 true serve e/f"))
    in_image = Command({}, ["docker", "run", "-e", "HF_ENDPOINT", "image", "--model", "g/h"])
    assert hub.hub_commit(in_image, "g/h", None, may_ask=True) == ""
    assert served.asked == []


def test_the_targets_revision_is_not_the_drafters(study, served):
    before = key(study.on("vllm", f"true serve org/t --revision {'c' * 40} -hfd org/m"))
    served.commit = "b" * 40
    assert key(study) != before


@pytest.mark.parametrize("is_offline", [True, False])
def test_without_the_hub_the_cache_says(study, served, tmp_path, is_offline):
    (ref := tmp_path / "hf/hub/models--org--m/refs/main").parent.mkdir(parents=True)
    ref.write_text(served.commit)
    online = key(study.on("vllm", "true serve org/m"))
    served.asked, served.commit = [], None
    if is_offline:
        online = key(study.on("vllm", "HF_HUB_OFFLINE=1 true serve org/m"))
    assert key(study) == online
    ref.write_text("b" * 40)
    assert (key(study) != online, bool(served.asked)) == (True, not is_offline)


@pytest.mark.slow
@pytest.mark.parametrize("known", ["a" * 40, None])
def test_a_commit_that_came_after_the_plan_stops_the_run(
    study, served, command, tmp_path, monkeypatch, known
):
    monkeypatch.setattr(hub, "_runs_a_script", lambda _: False)
    served.commit = known
    planned = study.on("vllm", f"{command} --model org/m").plan()
    (ref := tmp_path / "hf/hub/models--org--m/refs/main").parent.mkdir(parents=True)
    ref.write_text("b" * 40)
    with pytest.raises(EvidenceError, match="a commit of org/m"):
        runner.run(planned.specs["workload"], planned.root)
