import pytest

from draftgate.backends.servers.checkpoints import Kind
from draftgate.backends.servers.flags import Drafting, drafting_of, without_speculation
from draftgate.backends.servers.llama_cpp import LlamaCpp
from draftgate.backends.servers.sglang import Sglang
from draftgate.backends.servers.vllm import Vllm
from draftgate.pilot.server_flags import head_commands


@pytest.mark.parametrize("dialect", [LlamaCpp, Sglang, Vllm])
@pytest.mark.parametrize("name", ["neuralbeagle-7b.gguf", "eagle3", "mtp-draft_model"])
def test_a_file_s_name_says_nothing_of_how_a_server_drafts(dialect, name):
    for flags in dialect.PRESETS.values():
        assert drafting_of(f"serve --model {name} {flags}") is Drafting.NO_MODEL
    assert drafting_of(dialect.draft_flags(Kind.MODEL, name, 4)) is Drafting.OTHER_MODEL


@pytest.mark.parametrize("server", ["vLLM", "SGLang", "llama.cpp"])
def test_the_flags_of_an_exported_head_are_those_of_an_eagle_head(server, tmp_path):
    assert drafting_of(head_commands(tmp_path / "mine")[server]) is Drafting.EAGLE


@pytest.mark.parametrize(
    ("command", "drafting"),
    [
        ("llama-server --spec-type=ngram-mod,draft-eagle3 -md head.gguf", Drafting.EAGLE),
        ("LLAMA_ARG_SPEC_TYPE=draft-eagle3 llama-server -md head.gguf", Drafting.EAGLE),
        ("vllm serve m --speculative_config.method eagle", Drafting.EAGLE),
        ("llama-server --spec-type ngram-mod,draft-mtp", Drafting.OTHER_MODEL),
        ("llama-server -md small.gguf", Drafting.OTHER_MODEL),
        ("""vllm serve m --speculative-config='{"model": "small"}'""", Drafting.OTHER_MODEL),
        ("""vllm serve m --hf-overrides '{"model": "eagle"}' -tp 2""", Drafting.NO_MODEL),
        ("", Drafting.NO_MODEL),
    ],
)
def test_each_spelling_of_a_method_is_read(command, drafting):
    assert drafting_of(command) is drafting


@pytest.mark.parametrize(
    ("command", "plain"),
    [
        ("s -m a --spec-type ngram-mod --spec-ngram-mod-n-max 8 -t 2", "s -m a -t 2"),
        ("s --spec-default -m a", "s -m a"),
        ("s -md 'my small.gguf' -ngld 99 --spec-draft-n-max=4 --jinja", "s -ngld 99 --jinja"),
        ("LLAMA_ARG_SPEC_TYPE=draft-mtp A=1 s -m a", "A=1 s -m a"),
        ("""vllm serve --speculative_config '{"method": "mtp"}' m""", "vllm serve m"),
        ("vllm serve m -sc.method mtp -sc.num_speculative_tokens=2", "vllm serve m"),
        ("sgl --speculative-algorithm NGRAM --speculative-num-draft-tokens 8 --tp 2", "sgl --tp 2"),
        ("s  --spec-type none  -md d", "s  --spec-type none  -md d"),
        (
            """PASSWORD='a b' s --spec-default --api-key "it's" ~/m""",
            """PASSWORD='a b' s --api-key "it's" ~/m""",
        ),
    ],
)
def test_a_command_loses_its_speculation_and_nothing_else(command, plain):
    assert without_speculation(command) == plain
