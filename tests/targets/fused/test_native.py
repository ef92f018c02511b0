import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from support import emulated
from support.llamas import block_error, llama, text, uncached

from draftgate import PromptLookup, generate, load_target
from draftgate.backends.framework import reference_tokens
from draftgate.targets.checkpoint import load_model
from draftgate.targets.fused import abi
from draftgate.targets.fused.engine import FusedTarget
from draftgate.targets.protocol import Block

FORKS = """
import os, signal, torch
from support.llamas import llama
from draftgate import generate
from draftgate.targets.fused.engine import FusedTarget

def work():
    return generate(target, [1, 2, 3], 8).tokens, torch.ones(1 << 20).sum().item()

torch.set_num_threads(2)
target = FusedTarget(llama())
expected = work()
for _ in range(2):
    if not (child := os.fork()):
        signal.alarm(30)
        os._exit(work() != expected)
    assert os.waitpid(child, 0)[1] == 0
    assert work() == expected
"""
FORKS_MID_PASS = """
import os, signal, threading
from support.llamas import llama
from draftgate import generate
from draftgate.targets.fused import abi
from draftgate.targets.fused.engine import FusedTarget

target, library = FusedTarget(llama()), abi.library(os.environ.get("CC") or "cc")
expected, forward = generate(target, [1, 2, 3], 8).tokens, library.forward
inside = threading.Event()
library.forward = lambda *arguments: (inside.set(), threading.Event().wait())
threading.Thread(target=generate, args=(target, [4, 5], 8), daemon=True).start()
inside.wait()
library.forward = forward
if not (child := os.fork()):
    signal.alarm(30)
    os._exit(generate(target, [1, 2, 3], 8).tokens != expected)
os._exit(os.waitpid(child, 0)[1] != 0)
"""


@pytest.mark.parametrize("family", ["qwen2", "qwen3"])
def test_every_build_agrees_with_torch(each_build, set_threads, family):
    set_threads(2)
    model = llama(family, exact=family == "qwen2", num_hidden_layers=10)
    target, prompt = each_build(model), text(40)
    tree = Block(text(7, 1), [-1, 0, 0, 1, 2, 2, 5])
    logits = target.verify([(target.prefill(prompt, 4)[0], tree)])[0]
    assert block_error(model, prompt, tree, logits) < 1e-4


@pytest.mark.parametrize("family", ["qwen2", "qwen3"])
def test_every_build_rounds_to_bfloat16_where_the_framework_does(each_build, family):
    """For a first token, whose attention is a copy, only the logits' own rounding is left."""
    model = llama(family, intermediate_size=401).bfloat16()
    target, tokens = each_build(model), range(16)
    ours = torch.stack([target.prefill([token], 0)[1] for token in tokens])
    theirs = torch.stack([model(torch.tensor([[token]])).logits[0, 0] for token in tokens])
    assert (ours.bfloat16() == theirs).all(1).float().mean() > 0.8  # A sum's order may tip one.
    assert not ours.equal(ours.bfloat16().float())


def test_a_bfloat16_cache_is_half_the_size_and_keeps_its_tokens_as_it_grows(each_build):
    prompt, block = text(45), Block.chain(text(70, 1))
    wide, narrow = each_build(llama()), each_build(llama().bfloat16())
    sizes = [target.prefill(prompt, 0)[0].cache.nbytes for target in (wide, narrow)]
    assert sizes[0] == 2 * sizes[1]
    grown, roomy = (narrow.verify([(narrow.prefill(prompt, n)[0], block)])[0] for n in (0, 99))
    assert grown.equal(roomy)


def test_callers_at_once_get_the_same_bits_from_a_team_that_lacks_cores(native, monkeypatch):
    model, prompt = llama(num_hidden_layers=10), text(20)
    targets = [native(model), *[native(model)] * 2]
    expected = targets[0].prefill(prompt, 1)[1]
    monkeypatch.setattr(torch, "get_num_threads", lambda: 9)

    def agrees(target):
        return all(torch.equal(target.prefill(prompt, 1)[1], expected) for _ in range(100))

    with ThreadPoolExecutor(3) as callers:
        assert all(callers.map(agrees, targets))


@pytest.mark.slow
@pytest.mark.parametrize("script", [FORKS, FORKS_MID_PASS], ids=["idle", "mid-pass"])
def test_a_forked_child_generates_after_its_parent_has_used_threads(script):
    folder = Path(emulated.__file__).parents[1]
    subprocess.run([sys.executable, "-c", script], cwd=folder, check=True, timeout=180)


@pytest.mark.parametrize("threads", [1, 2, 3, 5])
@pytest.mark.parametrize("kind", ["float32", "exact", "bfloat16"])
def test_a_rows_logits_are_the_same_bits_however_it_is_scored(
    each_build, set_threads, kind, threads
):
    model = llama("qwen3", kind == "exact", head_dim=40, intermediate_size=601)  # Several runs.
    target = each_build(model.bfloat16() if kind == "bfloat16" else model)
    prompt, tokens = text(27), text(14, 1)

    def fresh(prompt=prompt):
        return target.prefill(prompt, 4)[0]

    set_threads(1)
    session, alone = fresh(), []
    for token in tokens:
        alone += target.verify([(session, Block.chain([token]))])[0]
        session.commit([0])
    alone = torch.stack(alone)

    set_threads(threads)
    # Every token after the first has a decoy sibling ahead of it.
    rows = [tokens[0], *(row for token in tokens[1:] for row in (63, token))]
    comb = Block(rows, [-1, *(row // 2 * 2 for row in range(len(rows) - 1))])
    chain = Block.chain(tokens)
    assert torch.equal(target.verify([(fresh(), chain)])[0], alone)
    assert torch.equal(target.prefill(prompt + tokens, 4)[1], alone[-1])
    session = fresh()
    batch = target.verify([(fresh(text(50, 2)), comb), (session, comb), (fresh(), chain)])
    assert torch.equal(batch[1][::2], alone)
    assert torch.equal(batch[2], alone)
    session.commit(range(0, 10, 2))
    assert torch.equal(target.verify([(session, Block.chain(tokens[5:]))])[0], alone[5:])


def test_a_matrix_is_stored_in_sixteen_bits_only_if_no_weight_changes(native):
    wide, narrow = native(llama()).info, native(llama(exact=True)).info
    assert wide.kernels.endswith("exact float32 storage")
    assert narrow.kernels.endswith("exact bfloat16 storage")
    assert 1.8 * narrow.weight_bytes < wide.weight_bytes <= 2 * narrow.weight_bytes

    model = llama(exact=True)
    before = native(model).prefill([1], 1)[1]
    model.lm_head.weight[5, 0] *= 1 + 2**-12  # Rounding to bfloat16 would undo this.
    target = native(model)
    assert target.info.kernels.endswith("exact bfloat16 and float32 storage")
    assert (target.prefill([1], 1)[1] != before).nonzero().tolist() == [[5]]


@pytest.mark.parametrize(
    ("compiler", "cause"),
    [("cc -no-such-flag", "cannot build"), ("false", "cannot build"), ('cc "', "not a command")],
)
def test_a_broken_compiler_falls_back_with_a_warning(monkeypatch, compiler, cause):
    monkeypatch.setenv("CC", compiler)
    with pytest.warns(UserWarning, match=cause):
        assert FusedTarget(llama()).info.kernels.startswith("torch")


def test_the_kernel_needs_one_folder_that_can_be_written(native, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "file"))
    abi.library.cache_clear()
    with pytest.warns(UserWarning, match="cannot be stored"):
        assert FusedTarget(llama()).info.kernels.startswith("torch")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    native(llama())
    assert list(tmp_path.glob("draftgate-cache-*/draftgate/forward-*.so"))


@pytest.mark.slow
def test_the_real_model_writes_what_generate_does():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    revision = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
    target = load_target(name, revision=revision)
    request = "Repeat this sentence exactly: The grey heron stood still beside the old mill pond."
    prompt = target.tokenizer.apply_chat_template(
        [{"role": "user", "content": request}], add_generation_prompt=True, return_dict=False
    )
    expected = reference_tokens(load_model(name, revision), target.tokenizer, prompt, 20)
    speculative = generate(target, prompt, 20, drafter=PromptLookup())
    assert target.info.kernels.endswith("exact bfloat16 storage")
    assert generate(target, prompt, 20).tokens == speculative.tokens == expected
    assert sum(one.accepted for one in speculative.rounds) > 0


def test_small_terms_survive_a_huge_one_in_the_same_sum():
    def model(small):
        """Each unit gives 1. The first and last cancel, and between them come 4,094 small terms."""
        own = llama(intermediate_size=4096, mlp_bias=True)
        mlp = own.model.layers[0].mlp
        for linear, bias in ((mlp.gate_proj, 32), (mlp.up_proj, 1 / 32)):
            linear.weight.zero_()
            linear.bias.fill_(bias)
        mlp.down_proj.weight.zero_()
        mlp.down_proj.weight[0] = torch.tensor([2.0**15, *[small] * 4094, -(2.0**15)])
        return own

    right, without = (uncached(model(small).double(), [1])[0] for small in (2**-10, 0))
    logits = FusedTarget(model(2**-10)).prefill([1], 0)[1]
    assert (logits - right).abs().max() < (without - right).abs().max() / 10
