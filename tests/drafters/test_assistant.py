import random

import pytest
import torch
from support.families import tiny
from support.llamas import llama, text
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

from draftgate import DraftgateError, generate, load_drafter
from draftgate.drafters.assistant import Assistant
from draftgate.drafters.auto import Auto
from draftgate.drafters.policies import with_policy
from draftgate.drafters.shapes import ShapedProposer
from draftgate.errors import ConfigError
from draftgate.targets.fused.engine import FusedTarget
from draftgate.targets.stock.engine import TransformersTarget


def tokenizer(order=range(64)):
    words = models.WordLevel({f"w{word}": index for index, word in enumerate(order)}, "w0")
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words))


@pytest.fixture(scope="module", params=["fused", "llama", "mistral", "qwen3_5_text", "mamba"])
def family(request):
    return "llama" if request.param == "fused" else request.param, request.param == "fused"


@pytest.fixture(scope="module")
def model(family):
    name, fused = family
    return (FusedTarget if fused else TransformersTarget)(tiny(name))


def test_a_target_that_drafts_for_itself_is_always_right(model, prompt):
    result = generate(model, prompt, 14, drafter=Assistant(model, model), max_draft=4)
    assert [(r.drafted, r.accepted) for r in result.rounds] == [(4, 4), (4, 4), (2, 2)]


@pytest.mark.parametrize("shape", ["chain", "tree"])
def test_after_a_rejection_it_proposes_what_a_fresh_one_would(model, prompt, shape):
    drafter, history = Assistant(model, model, shape=shape), list(prompt)
    proposer = drafter.start(prompt)
    for accepted in (0, 2, 1, 0):
        draft, fresh = proposer.propose(history, 3), drafter.start(prompt).propose(history, 3)
        assert (draft.tokens, draft.parents) == (fresh.tokens, fresh.parents)
        assert draft.confidences == pytest.approx(fresh.confidences, rel=1e-3)
        history += [*draft.tokens[:accepted], (draft.tokens[accepted] + 1) % 64]


def test_each_confidence_is_that_of_an_uncached_forward(model, family, prompt):
    draft = Assistant(model, model, shape="tree").start(prompt).propose(prompt, 6)
    block, reference = draft.block(prompt[-1]), tiny(family[0])
    for row, confidence in enumerate(draft.confidences, 1):
        *ids, token = prompt[:-1] + [block.tokens[at] for at in block.path(row)]
        with torch.no_grad():
            chances = reference(torch.tensor([ids])).logits[0, -1].softmax(0)
        assert confidence == pytest.approx(chances[token].item(), rel=1e-3)


def test_it_applies_the_targets_repetition_penalty(prompt):
    target = FusedTarget(tiny("llama"))
    target.generation_config.repetition_penalty = 3.0
    result = generate(target, prompt, 30, drafter=Assistant(target, FusedTarget(tiny("llama"))))
    assert all(r.accepted == r.drafted for r in result.rounds)


def test_the_gate_saves_its_forwards(target, prompt, monkeypatch):
    model, calls = FusedTarget(tiny("llama", vocab_size=target.info.vocab_size)), []
    verify = model.verify
    monkeypatch.setattr(model, "verify", lambda work: calls.append(work) or verify(work))
    draft = with_policy(Assistant(target, model), tau=0.99).start(prompt).propose(prompt, 8)
    assert len(draft.tokens) == len(calls) == 1


@pytest.mark.parametrize(("target_rows", "assistant_rows"), [(64, 72), (72, 64)])
def test_a_padded_embedding_works_on_either_side(target_rows, assistant_rows, prompt, tmp_path):
    for rows in (64, 72):
        padded = tiny("llama", vocab_size=72)
        padded.resize_token_embeddings(rows)
        if rows == target_rows:
            target = FusedTarget(padded, tokenizer())
        else:
            padded.save_pretrained(tmp_path)
            tokenizer().save_pretrained(tmp_path)
    drafter = load_drafter("assistant", target, model=tmp_path, rounded=False)
    result = generate(target, prompt, 60, drafter=drafter)
    assert result.tokens == generate(target, prompt, 60).tokens
    if target_rows < assistant_rows:
        assert all(r.accepted == r.drafted > 0 for r in result.rounds[:-1])
    else:  # The target emits ids that the assistant cannot read.
        assert max(result.tokens[:30]) >= 64
        assert any(r.accepted for r in result.rounds if r.committed_length > len(prompt) + 30)
    assert not any(r.note for r in result.rounds)


def test_the_same_size_with_permuted_ids_is_refused():
    target = FusedTarget(tiny("llama"), tokenizer())
    other = FusedTarget(tiny("llama"), tokenizer(random.Random(0).sample(range(64), 64)))
    with pytest.raises(DraftgateError, match="another tokenizer: id 0"):
        Assistant(target, other)


def test_without_tokenizer_files_the_sizes_must_be_equal():
    with pytest.raises(DraftgateError, match="tokenizer files"):
        Assistant(FusedTarget(tiny("llama")), FusedTarget(tiny("llama", vocab_size=72)))


def test_it_stops_drafting_at_the_end_of_its_own_context(prompt):
    target = FusedTarget(tiny("llama"))
    short = FusedTarget(tiny("llama", max_position_embeddings=16))
    result = generate(target, prompt, 20, drafter=Assistant(target, short), max_draft=3)
    assert result.tokens == generate(target, prompt, 20).tokens
    assert [r.drafted for r in result.rounds[:4]] == [3, 2, 0, 0]


def test_bad_arguments_are_refused(target):
    for arguments in ((None, target), (target, 7), (target, target, "main"), (target, "./absent")):
        with pytest.raises(DraftgateError):
            Assistant(*arguments)


def test_a_model_given_by_its_folder_has_rounded_weights_unless_that_is_off(tmp_path):
    (model := llama()).save_pretrained(tmp_path)
    target = FusedTarget(model)
    expected = generate(target, text(9), 24, eos_token_id=[]).tokens
    for rounded in (True, False):
        drafter = load_drafter("assistant", target, model=tmp_path, rounded=rounded)
        result = generate(target, text(9), 24, eos_token_id=[], drafter=drafter, max_draft=3)
        assert ("rounded" in drafter.model.info.kernels) == rounded
        assert result.tokens == expected
        assert len(result.rounds) < 12
    with pytest.raises(ConfigError, match="rounded must be true or false"):
        load_drafter("assistant", target, model=tmp_path, rounded="no")


def test_what_the_free_drafters_guess_is_scored_in_the_assistants_same_forward(monkeypatch):
    model, history = FusedTarget(llama()), text(6) * 6
    assistant, verify, calls = Assistant(model, model), model.verify, []
    monkeypatch.setattr(model, "verify", lambda work: calls.append(work) or verify(work))

    def drafted(looks_ahead):
        source = Auto(learned=assistant).source(history)
        source.looks_ahead = looks_ahead
        calls.clear()
        return ShapedProposer(source, "tree", "auto").propose(history, 6), len(calls)

    (plain, plain_calls), (ahead, ahead_calls) = drafted(False), drafted(True)
    assert ahead.tokens == plain.tokens == text(6)
    assert (plain_calls, ahead_calls) == (6, 1)
