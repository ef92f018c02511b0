from collections import Counter

import pandas as pd
import pytest

from draftgate.settings.decision import Thresholds
from draftgate.stats.bootstrap import Bootstrap
from draftgate.study.looks import Looks, looks_of
from draftgate.study.prompts import Encoded, by_document, spread
from draftgate.study.stopping import StoppingRule

# The drafting arm's ms for a document, where ordinary decoding takes 1000.
TIMES = {
    "clear": lambda at: 500 + 10 * (at % 4),
    "late": lambda at: 850 + 140 * (at % 4 - 1.5) * (at < 8),
    "never": lambda at: 952 + 100 * (at % 4 - 1.5),
    "loses": lambda at: 1500 + 10 * (at % 4),
}
TEST = [Encoded(f"{s}/{at}", "test", s, f"d{at:02}", [1]) for s in TIMES for at in range(32)]


def timed(prompt):
    names = {"stratum": prompt.stratum, "document": prompt.document, "prompt_id": prompt.prompt_id}
    ms = [1000, TIMES[prompt.stratum](int(prompt.document[1:]))]
    frame = pd.DataFrame({"arm": ["ordinary", "lookup@4"], "total_ms": ms, **names})
    frame = frame.assign(drafter="lookup", cap=4, condition="measured")
    return frame.assign(output_tokens=9, loops=False, other_cores=0.0)


def decide(max_minutes):
    first = pd.concat(timed(one) for one in TEST if one.document < "d08")
    bars = Thresholds(min_speedup=1.05, max_contention=0.25)
    declared, arms = dict.fromkeys(TIMES, looks_of(8, 32)), dict.fromkeys(TIMES, "lookup@4")
    looks = Looks(declared, arms, Bootstrap(0.95, 200, 0), bars)
    rule, more = StoppingRule(looks, first, TEST, max_minutes), first.iloc[:0]
    for prompt in rule.remaining():
        if rule.wants(prompt, more):
            more = pd.concat([more, timed(prompt)])
    both = pd.concat([first, more], ignore_index=True)
    rows = [looks.verdict(stratum, both) for stratum in TIMES]
    assert [row.documents for row in rows] == [
        both.loc[both["stratum"] == stratum, "document"].nunique() for stratum in TIMES
    ]
    return {row.stratum: (row.verdict, row.documents, row.ended) for row in rows}


def test_each_stratum_is_timed_until_a_look_settles_it():
    assert decide(99) == {
        "clear": ("on", 8, "settled"),
        "late": ("on", 16, "settled"),
        "never": ("inconclusive", 32, "out of documents"),
        "loses": ("off", 8, "settled"),
    }


@pytest.mark.parametrize(("max_minutes", "documents"), [(0, 8), (7.2 / 60, 10)])
def test_the_open_strata_share_the_budget_and_say_that_it_ended(max_minutes, documents):
    found = decide(max_minutes)
    assert found["late"] == found["never"] == ("inconclusive", documents, "out of time")


@pytest.mark.parametrize(
    ("first", "available", "looks"),
    [(8, 40, [8, 16, 32, 40]), (8, 8, [8]), (3, 3, [3]), (2, 12, [8, 12]), (64, 64, [64])],
)
def test_looks_double_up_to_the_whole_split(first, available, looks):
    assert looks_of(first, available) == looks


def test_a_subsample_takes_strata_in_turn_and_as_many_documents_as_it_can():
    chosen = spread(TEST, 8)
    assert set(Counter(one.stratum for one in chosen).values()) == {2}
    assert len({one.document for one in chosen}) == 8
    assert len(spread(TEST, None)) == len(spread(TEST, 999)) == len(TEST)


def test_groups_for_schedules_share_no_document_and_are_never_empty():
    groups = by_document(TEST, 5)
    assert sum(len({one.document for one in group}) for group in groups) == 32
    assert all({one.stratum for one in group} == TIMES.keys() for group in groups)
    assert [len(group) for group in by_document(TEST[:2], 5)] == [1, 1]
