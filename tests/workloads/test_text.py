import pytest

from draftgate.workloads.text import copied_share, loops


@pytest.mark.parametrize(
    ("output", "share"),
    [
        ([], 0),
        ([1, 2, 3], 0),
        ([1, 2, 3, 99, 4, 5, 6], 0),
        ([2, 3, 4, 5, 6], 1),
        ([99, 1, 2, 3, 4, 5, 98, 97], 5 / 8),
    ],
)
def test_copied_share_counts_tokens_in_shared_four_grams(output, share):
    assert copied_share(list(range(10)), output) == share


FRESH = list(range(100, 200))


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ([], False),
        (FRESH, False),
        ([7] * 23, False),
        ([*FRESH, *[7] * 23], False),
        ([*FRESH, *[7] * 24], True),
        (FRESH + (list(range(10)) * 3)[:29], False),
        (FRESH + (list(range(10)) * 4)[:33], True),
        ([7] * 30 + FRESH, False),
        ([token for n in range(6) for token in (*range(30), 500 + n)], True),
    ],
)
def test_loops_flags_a_final_cycle_or_mostly_repeated_text(output, expected):
    assert loops(output) is expected
