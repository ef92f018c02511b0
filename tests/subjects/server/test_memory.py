import pandas as pd
import pytest

from draftgate.subjects.server.gate.memory import Repeated, knows_the_log

LEARNS, FORGETS = Repeated("arm", 0.0, 0.9), Repeated("arm", 0.8, 0.8)


@pytest.mark.parametrize(
    ("fresh", "accepted", "is_new_text", "knows"),  # Of 100 tokens: the first time, and the second.
    [
        (LEARNS, [(90, 90)] * 3 + [(0, 90)] * 7, True, True),
        (LEARNS, [(5, 90)] * 10, True, False),
        (LEARNS, [(0, 0)] * 10, True, False),  # These are too short for its drafts.
        (LEARNS, [(88, 92)] * 10, False, False),
        (LEARNS, [(None, None)] * 10, True, False),
        (FORGETS, [(80, 80)] * 10, True, False),
    ],
)
def test_memory_is_told_from_copying_and_from_a_good_drafter(fresh, accepted, is_new_text, knows):
    rows = [
        {"arm": "arm", "case": case, "tokens": 100, "accepted": count, "is_new_text": is_new_text}
        for pair in accepted
        for case, count in zip(("usual", "usual, whole"), pair, strict=True)
    ]
    assert knows_the_log(fresh, pd.DataFrame(rows)) == knows
