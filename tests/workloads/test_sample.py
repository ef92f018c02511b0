"""A sample of a large log stands for all of it."""

import random
import tracemalloc
from collections import Counter

import pytest
from support.requests import user, write_log

from draftgate.settings.load import load_config
from draftgate.study import kept_log
from draftgate.workloads import sample, source
from draftgate.workloads.read import read_log
from draftgate.workloads.split import split_prompts


def day(count):
    draws = random.Random(0)
    for at in range(count):
        hot = draws.random() < 0.3
        yield {
            "id": f"r{at}",
            "timestamp": at,
            "category": "rare" if at % 400 == 7 else "usual",
            "conversation_id": None if hot else f"talk {at // 3}",
            "messages": [user("Status?" if hot else f"Parcel {at}?")],
            "completion_tokens": 9000 if at == 4321 else 9,
            "shelf": at % 2 or None,
        }


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    records = list(day(12_000))
    records[5000] |= {"min_p": 0.1}
    records[9000]["messages"] = [user("Long. " * 99)]
    records += [records[3], {"messages": [user("[redacted]")]}]
    return write_log(tmp_path_factory.mktemp("day") / "log.jsonl", records)


def weights(prompts, key):
    found = Counter()
    for prompt in prompts:
        found[key(prompt)] += prompt.weight
    return found


def test_the_counts_are_the_whole_logs_and_nothing_rare_is_lost(path, monkeypatch):
    monkeypatch.setattr(sample, "_MOST_RECENT", 100)
    whole, part = read_log(path), read_log(path, sample=1500)
    assert 1000 < len(part.prompts) <= 1502
    assert (part.skipped, part.unhonoured) == (whole.skipped, whole.unhonoured)
    assert (part.requests, part.skipped.total(), part.arrivals_s) == (12_000, 2, whole.arrivals_s)
    assert weights(part.prompts, lambda one: one.category) == {"usual": 11_970, "rare": 30}
    assert part.ignored["shelf"] == pytest.approx(6000, rel=0.1)
    assert {"r4321", "r5000", "r9000"} <= {one.id for one in part.prompts}
    assert sum(one.category == "rare" for one in part.prompts) == 30


def test_a_common_text_keeps_its_share_and_a_conversation_its_turns(path):
    part = read_log(path, sample=1500).prompts
    tested = split_prompts(part, seed=0, train=0, tune=0, test=9999)["test"]
    share = weights(tested, lambda one: one.stratum)["common text 1"] / 12_000
    assert share == pytest.approx(0.3, abs=0.025)
    turns = Counter(one.conversation for one in part if one.conversation)
    assert turns.total() / len(turns) > 2


def test_a_log_that_fits_is_kept_whole(path):
    assert read_log(path, sample=20_000).prompts == read_log(path).prompts


def test_memory_does_not_follow_the_logs_size(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "PIECE_BYTES", 1 << 16)
    peaks = []
    for count in (1000, 4000):
        path = write_log(
            tmp_path / "l.jsonl", [{"prompt": f"{at} " + "a" * 4000} for at in range(count)]
        )
        tracemalloc.start()
        read_log(path, sample=100)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 1e6  # The file grew by 12 MB.


def test_a_large_log_is_read_once_and_again_only_if_its_sample_is_damaged(
    path, tmp_path, monkeypatch
):
    reads, settings = [], load_config([]).workload
    monkeypatch.setattr(kept_log, "SAMPLE", 500)
    monkeypatch.setattr(kept_log, "read_log", lambda *a, **k: reads.append(1) or read_log(*a, **k))
    first, again = (
        kept_log.sampled_log(path, "digest", settings, tmp_path, bodies=True) for _ in "ab"
    )
    assert len(reads) == 1
    assert repr(first.prompts) == repr(again.prompts)
    assert (list(first.arrivals_s), first.skipped["none"]) == (
        list(again.arrivals_s),
        again.skipped["none"],
    )
    (kept,) = (tmp_path / ".samples").iterdir()
    kept.write_bytes(kept.read_bytes()[:999])
    assert (
        kept_log.sampled_log(path, "digest", settings, tmp_path, bodies=True).prompts
        == first.prompts
    )
    assert len(reads) == 2


def test_no_request_loses_its_weight_among_many_kinds(tmp_path):
    records = [{"prompt": f"No. {at // 4}", "model": f"m{at // 4 % 150}"} for at in range(3000)]
    assert read_log(write_log(tmp_path / "l.jsonl", records), sample=400).requests == 3000
