"""The screen of the output matrix, and a drafter's rounded weights."""

import pytest
import torch
from support.llamas import llama, text

from draftgate import FunctionDrafter, generate, load_drafter
from draftgate.targets.fused.engine import FusedTarget
from draftgate.targets.fused.packing import to_eight_bits
from draftgate.targets.protocol import Block

VOCAB = 1001  # Many panels, of which the last is padded.


@pytest.fixture(params=[torch.float32, torch.bfloat16], ids=str)
def screening(each_build, request):
    def build(model):
        if not (target := each_build(model.to(request.param))).info.screens:
            pytest.skip("this processor has no screen")
        return target

    return build


def exact_and_screened(target, rows=30):
    work = [(target.prefill(text(9), rows)[0], Block.chain(text(rows, 1)))]
    return target.verify(work)[0], target.verify_greedy(work)[0]


def assert_same_winners(exact, screened):
    assert screened.argmax(1).equal(exact.argmax(1))
    assert screened.amax(1).equal(exact.amax(1))


@pytest.mark.parametrize("threads", [1, 5])
@pytest.mark.parametrize("narrow", [False, True])
def test_the_screen_estimates_most_logits_and_keeps_the_highest(
    screening, set_threads, narrow, threads
):
    set_threads(threads)
    exact, screened = exact_and_screened(screening(llama(exact=narrow, vocab_size=VOCAB)))
    assert_same_winners(exact, screened)
    assert (screened != exact).float().mean() > 0.7
    assert (screened - exact).abs().max() < 0.05 * exact.std()


@pytest.mark.parametrize("spread", [0, 1e-7, 1e-3, 1e-2])
@pytest.mark.parametrize("sign", [1, -1])
def test_tokens_that_eight_bits_cannot_tell_apart_are_scored_exactly(screening, spread, sign):
    """Every token's row is nearly the same, so with one sign all logits are below the padding's."""
    model = llama(vocab_size=VOCAB)
    weight = model.lm_head.weight
    weight.copy_(sign * weight[0] + spread * weight)
    assert_same_winners(*exact_and_screened(screening(model)))


@pytest.mark.parametrize("screening", [torch.float32], indirect=True)  # The decoy needs its bits.
def test_a_winner_whose_rounding_errors_all_point_one_way_is_found(screening):
    model = llama(vocab_size=VOCAB)
    session = screening(model).prefill([1, 2], 1, "post_norm")[0]
    x, weight = session.features[1], model.lm_head.weight
    signs, largest = x.sign(), int(x.abs().argmin())
    weight.zero_()
    # Both round to zero but for one weight. The decoy's is worth most of what the winner loses.
    weight[900], weight[[900, 10], largest] = 0.49 * x / x.abs().max(), 127.0 * signs[largest]
    weight[10, largest] += 0.9 * (weight[900] - weight[10]) @ x / x[largest]
    target = screening(model)
    work = [(target.prefill([1], 1)[0], Block.chain([2]))]
    whole, scales, _ = to_eight_bits(weight)
    assert int((whole * scales[:, None] @ x).argmax()) == 10
    assert int(target.verify_greedy(work)[0].argmax()) == 900


@pytest.mark.parametrize("scale", [0, 1e-38, 1e-22, 1e22])
@pytest.mark.parametrize("part", ["model.norm.weight", "lm_head.weight"])
def test_the_screen_holds_at_the_ends_of_float32(screening, part, scale):
    model = llama(vocab_size=VOCAB)
    model.get_parameter(part).mul_(scale)
    assert_same_winners(*exact_and_screened(screening(model), rows=5))


def test_the_screen_does_not_hide_a_nan(screening):
    model = llama(vocab_size=VOCAB)
    model.model.norm.weight[3] = torch.nan
    assert exact_and_screened(screening(model), rows=2)[1].isnan().all()


def test_a_rows_estimates_are_the_same_bits_alone_and_in_a_chain(screening):
    target = screening(llama(vocab_size=VOCAB))
    alone = exact_and_screened(target, rows=1)[1]
    assert alone[0].equal(exact_and_screened(target, rows=30)[1][0])


class Watcher:
    def __init__(self):
        self.seen = []

    def propose(self, history, limit):
        return []

    def observe(self, block, logits, rows):
        self.seen.append(logits[0].clone())


class WrappingWatcher(Watcher):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


def test_only_a_request_that_needs_no_other_logit_is_screened(native, monkeypatch):
    target, passes, score = native(llama(vocab_size=VOCAB)), [], FusedTarget._score

    def noted(own, work, greedy):
        passes.append(greedy)
        return score(own, work, greedy)

    def screened(**options):
        passes.clear()
        generate(target, text(9), 4, eos_token_id=[], **options)
        (all_alike,) = set(passes)
        return all_alike

    recycling = load_drafter("recycling", target)
    monkeypatch.setattr(FusedTarget, "_score", noted)
    assert screened()
    assert screened(drafter=FunctionDrafter(lambda *_: [1]))
    assert screened(drafter=recycling)
    assert not screened(temperature=1.0)
    assert not screened(drafter=Watcher())
    assert not screened(drafter=WrappingWatcher(recycling.start([1])))
    target.generation_config.repetition_penalty = 1.2
    assert not screened()


def test_a_wrapper_that_changes_logits_is_not_bypassed(native):
    class Biased:
        def __init__(self, inner):
            self.inner = inner

        def __getattr__(self, name):
            return getattr(self.inner, name)

        def verify(self, work):
            return [
                logits.index_fill(1, torch.tensor(7), 1e9) for logits in self.inner.verify(work)
            ]

    class Subclass(FusedTarget):
        def verify(self, work):
            return Biased(super()).verify(work)

    for target in (Biased(native(llama())), Subclass(llama())):
        assert generate(target, text(9), 4, eos_token_id=[]).tokens[1:] == [7, 7, 7]


@pytest.mark.parametrize("family", ["qwen2", "qwen3"])
def test_rounded_weights_are_half_the_bytes_and_give_nearly_the_same_logits(each_build, family):
    model = llama(family, exact=True, intermediate_size=301)  # Odd, and more than one run.
    exact, rounded = each_build(model), FusedTarget(model, rounded=True)
    right, near = (exact_and_screened(target)[0] for target in (exact, rounded))
    assert 0 < (near - right).std() < 0.05 * right.std()
    assert rounded.info.weight_bytes < 0.55 * exact.info.weight_bytes
    assert "rounded" in rounded.info.kernels
