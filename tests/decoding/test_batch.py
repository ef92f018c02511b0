import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.counting import CountingTarget, counter, counts
from support.llamas import llama, text

from draftgate import Batch, FunctionDrafter, generate, stream
from draftgate.errors import ConfigError
from draftgate.targets.fused.engine import FusedTarget
from draftgate.targets.reuse import ReusingTarget


@pytest.fixture(scope="module")
def target():
    return FusedTarget(llama())


def self_drafter(target, length):
    return FunctionDrafter(lambda seen, _: generate(target, seen, length).tokens if length else [])


def finish(batch):
    while batch:
        batch.step()


def test_a_stream_yields_each_commit_and_returns_the_result():
    bursts = stream(CountingTarget(), [3], max_new_tokens=6, drafter=counter(1, 1))
    assert [next(bursts) for _ in range(3)] == [[4], [5, 6, 7], [8, 9]]
    with pytest.raises(StopIteration) as end:
        next(bursts)
    assert end.value.value.tokens == [4, 5, 6, 7, 8, 9]


def test_a_stream_refuses_bad_arguments_before_it_is_read():
    with pytest.raises(ConfigError, match="empty"):
        stream(CountingTarget(), [])


def test_a_stream_decodes_no_further_than_it_is_read():
    target = CountingTarget()
    bursts = stream(target, [3])
    assert list(itertools.islice(bursts, 3)) == [[4], [5], [6]]
    bursts.close()
    assert len(target.passes) == 2


def test_changing_a_burst_does_not_change_the_request():
    bursts = stream(CountingTarget(), [3], max_new_tokens=3)
    next(bursts).append(30)
    assert list(bursts) == [[5], [6]]


@pytest.mark.parametrize("steps", [0, 1, 3])
def test_a_cancelled_request_keeps_its_tokens_and_frees_its_cache(steps):
    batch = Batch(CountingTarget())
    request = batch.add([3])
    for _ in range(steps):
        batch.step()
    request.cancel()
    assert batch.step() == []
    result = request.result()
    assert (result.tokens, result.stop_reason) == ([4, 5, 6][:steps], "cancelled")
    assert request.session is None


def test_a_request_cancelled_while_it_drafts_is_not_verified():
    target = CountingTarget()
    batch = Batch(target)
    request = batch.add([3], drafter=FunctionDrafter(lambda *_: request.cancel()))
    finish(batch)
    assert (request.result().tokens, target.passes) == ([4], [])


def test_a_result_is_refused_until_the_request_ends_and_a_late_cancel_changes_nothing():
    batch = Batch(CountingTarget())
    request = batch.add([3], max_new_tokens=2)
    with pytest.raises(ConfigError, match="still running"):
        request.result()
    finish(batch)
    request.cancel()
    assert request.result().stop_reason == "length"


def test_a_drafter_that_raises_ends_only_its_own_request():
    batch = Batch(CountingTarget())
    broken = batch.add([3], drafter=FunctionDrafter(lambda *_: 1 / 0))
    sound = batch.add([10], max_new_tokens=3)
    finish(batch)
    assert sound.result().tokens == [11, 12, 13]
    with pytest.raises(ZeroDivisionError):
        broken.result()


def test_requests_join_and_leave_a_running_batch():
    batch = Batch(CountingTarget())
    long = batch.add([0], max_new_tokens=6)
    batch.step(), batch.step()
    short = batch.add([20], max_new_tokens=3)
    finish(batch)
    assert [one.batch for one in long.result().rounds] == [1, 2, 2, 1, 1]
    assert (long.result().tokens, short.result().tokens) == ([1, 2, 3, 4, 5, 6], [21, 22, 23])


@pytest.mark.parametrize("lengths", list(itertools.permutations([0, 2, 4])))
def test_each_request_of_a_ragged_batch_equals_its_solo_run(target, lengths):
    batch = Batch(target)
    jobs = [
        (text(3 + n, n), {"max_new_tokens": 12, "drafter": self_drafter(target, n)})
        for n in lengths
    ]
    requests = [batch.add(prompt, **options) for prompt, options in jobs]
    finish(batch)
    for request, (prompt, options) in zip(requests, jobs, strict=True):
        result, solo = request.result(), generate(target, prompt, **options)
        assert (result.tokens, counts(result)) == (solo.tokens, counts(solo))
        assert result.rounds[0].batch == 3


def test_a_target_that_drafts_for_itself_is_always_accepted(target):
    result = generate(target, text(5), 16, drafter=self_drafter(target, 4))
    assert counts(result) == [(4, 4, 5)] * 3
    assert result.tokens == generate(target, text(5), 16).tokens


def test_threads_can_share_a_target(target):
    def decode(seed):
        return generate(target, text(10 + 40 * seed, seed), 30).tokens

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(decode, range(8))) == list(map(decode, range(8)))


@pytest.mark.parametrize("reuse", [False, True])
def test_a_running_request_gets_a_round_between_the_chunks_of_a_long_prompt(reuse):
    plain = FusedTarget(llama(max_position_embeddings=1024))
    batch, long = Batch(ReusingTarget(plain, 1 << 20) if reuse else plain), text(700, 1)
    running = batch.add(text(5), max_new_tokens=40, eos_token_id=[])
    batch.step()
    joining = batch.add(long, max_new_tokens=4)
    emitters = []
    while joining not in emitters:
        emitters += [request for request, _ in batch.step()]
    assert emitters.count(running) >= 4
    finish(batch)
    assert joining.result().tokens == generate(plain, long, 4).tokens
    assert running.result().tokens == generate(plain, text(5), 40, eos_token_id=[]).tokens


def test_a_queue_of_short_prompts_does_not_stall_a_running_request():
    batch = Batch(CountingTarget())
    running = batch.add([1], max_new_tokens=9)
    batch.step()
    queued = [batch.add([1] * 40, max_new_tokens=1) for _ in range(4)]
    order = [request for _ in range(6) for request, _ in batch.step()]
    assert order == [*queued[:2], running, *queued[2:], running]


def test_a_request_may_be_cancelled_between_the_chunks_of_its_prompt():
    batch = Batch(FusedTarget(llama(max_position_embeddings=1024)))
    running = batch.add(text(5), max_new_tokens=3, eos_token_id=[])
    batch.step()
    joining = batch.add(text(700, 1))
    assert batch.step() == []
    joining.cancel()
    finish(batch)
    assert (joining.result().tokens, len(running.result().tokens)) == ([], 3)
