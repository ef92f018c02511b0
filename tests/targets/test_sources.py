"""The hub's real client, against repositories that are folders. No socket is opened."""

import hashlib
import json
import re
import shutil

import httpx2
import huggingface_hub
import pytest
import torch
from huggingface_hub import constants
from huggingface_hub.utils._http import default_client_factory, hf_request_event_hook
from support.llamas import uncached
from support.requests import checkpoint
from transformers import AutoModelForCausalLM, AutoTokenizer

from draftgate import load_target
from draftgate.errors import InputError, UnsupportedError
from draftgate.study.inputs import model_input
from draftgate.targets.checkpoint import load_model, load_tokenizer
from draftgate.targets.tiny import tiny_model

MODEL, PROMPT = "org/model", [5, 6, 7]


class Hub:
    def __init__(self, root):
        self.root, self.fetched, self.commit = root, set(), "a" * 40

    def __call__(self, request):
        repo, verb, rest = re.search(r"(org/\w+)/?(\w*)/?(.*)", request.url.path).groups()
        folder, name = self.root / repo, rest.partition("/")[2]
        files = [str(one.relative_to(folder)) for one in folder.rglob("*") if one.is_file()]
        if verb == "tree":
            listed = [one for one in files if one.startswith(name)]
            entries = [{"type": "file", "path": one, "size": 1, "oid": "0"} for one in listed]
            return httpx2.Response(200, json=entries)
        if verb != "resolve":
            return httpx2.Response(200, json={"id": repo, "sha": self.commit})
        headers = {"X-Repo-Commit": self.commit}
        if name not in files:
            return httpx2.Response(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        content = (folder / name).read_bytes()
        if request.method == "GET":
            self.fetched.add(name)
        headers["ETag"] = hashlib.sha256(content).hexdigest()
        return httpx2.Response(200, headers=headers, content=content)

    def weights_fetched(self):
        return {name for name in self.fetched if name.endswith((".safetensors", ".bin"))}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub, hooks = Hub(tmp_path / "hub"), {"request": [hf_request_event_hook]}
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    transport = httpx2.MockTransport(hub)
    huggingface_hub.set_client_factory(
        lambda: httpx2.Client(transport=transport, event_hooks=hooks)
    )
    yield hub
    huggingface_hub.set_client_factory(default_client_factory)


@pytest.fixture
def repo(hub):
    """A sharded model among files that it does not use."""
    folder = checkpoint(hub.root / MODEL, template={"default": "a", "tool_use": "b"})
    (folder / "model.safetensors").unlink()
    tiny_model().save_pretrained(folder, max_shard_size="80KB")
    (folder / "original").mkdir()
    for name in ("consolidated.safetensors", "pytorch_model.bin", "USE.txt", "original/a.json"):
        (folder / name).write_text("unused")
    return folder


def assert_is_the_tiny_model(name):
    assert torch.equal(uncached(load_model(name), PROMPT), uncached(tiny_model(), PROMPT))


def test_only_the_weights_that_the_model_uses_are_fetched(hub, repo):
    assert load_tokenizer(MODEL).chat_template == {"default": "a", "tool_use": "b"}
    assert not hub.weights_fetched()
    assert_is_the_tiny_model(MODEL)
    assert hub.weights_fetched() == {shard.name for shard in repo.glob("model-*")}
    assert len(hub.weights_fetched()) > 1
    assert "original/a.json" not in hub.fetched


def test_a_single_file_comes_before_an_index_as_in_the_framework(hub, repo, tmp_path):
    shutil.copy(checkpoint(tmp_path / "single") / "model.safetensors", repo)
    min(repo.glob("model-*")).unlink()
    assert_is_the_tiny_model(MODEL)
    assert hub.weights_fetched() == {"model.safetensors"}


def test_a_quantised_model_is_refused_before_its_weights_are_fetched(hub, repo):
    (repo / "hf_quant_config.json").write_text("{}")
    with pytest.raises(UnsupportedError, match="quantised"):
        load_target(MODEL)
    assert not hub.weights_fetched()


def test_what_the_framework_cached_is_enough_offline(hub, repo, tmp_path, monkeypatch):
    AutoModelForCausalLM.from_pretrained(MODEL)
    AutoTokenizer.from_pretrained(MODEL)
    assert "USE.txt" not in hub.fetched
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    planned = model_input("checkpoint", MODEL, None, tmp_path)
    assert planned.revision == hub.commit
    assert load_target(MODEL, revision=planned.revision).tokenizer.get_chat_template() == "a"
    assert_is_the_tiny_model(MODEL)


def test_weights_that_were_never_fetched_are_named_offline(hub, repo, monkeypatch):
    load_tokenizer(MODEL)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="not in the cache"):
        load_target(MODEL)


def test_an_adapters_key_follows_its_base_on_the_hub(hub, repo, tmp_path):
    def key():
        return model_input("checkpoint", "org/tuned", "c" * 40, tmp_path).digest

    (adapter := hub.root / "org/tuned").mkdir()
    config = {"peft_type": "LORA", "base_model_name_or_path": MODEL}
    (adapter / "adapter_config.json").write_text(json.dumps(config))
    before = key()
    assert key() == before
    hub.commit = "b" * 40
    assert key() != before
    assert not hub.weights_fetched()
