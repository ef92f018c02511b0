import subprocess
import sys
from dataclasses import replace

import pytest

from draftgate.subjects.engine.verifier.records import Check
from draftgate.subjects.engine.verifier.verdict import FIXTURES, verdict


def checks(**statuses):
    return [
        Check(name, "case", mode, "p", statuses.get(name, "passed"), "why")
        for name, mode in FIXTURES.items()
    ]


def test_a_full_set_of_passes_certifies_every_mode():
    decision = verdict(checks(), False)
    assert (decision.passed, decision.modes) == (True, ("chain", "tree", "batch", "reuse"))


def test_no_list_that_lacks_a_fixture_passes():
    *rows, _ = checks()  # Prompt reuse is checked only where it is on.
    assert verdict(rows, True).modes == ("chain", "tree", "batch")
    assert not verdict([], True).passed
    for index, row in enumerate(rows):
        decision = verdict(rows[:index] + rows[index + 1 :], True)
        assert not decision.passed
        assert row.fixture in decision.reason


@pytest.mark.parametrize("status", ["failed", "unheard of"])
def test_one_failure_in_any_mode_fails_the_gate_and_certifies_nothing(status):
    rows = checks()
    decision = verdict([*rows, replace(rows[-1], status=status)], True)
    assert (decision.passed, decision.modes) == (False, ())
    assert "prompt_reuse (case): why" in decision.reason


def test_a_near_tie_passes_only_if_allowed_and_is_never_called_identical():
    rows = checks(commit="near_tie")
    assert not verdict(rows, False).passed
    assert verdict(rows, True).passed
    assert "identical" not in verdict(rows, True).reason


@pytest.mark.parametrize(
    ("skipped", "modes"),
    [
        ("stop_string", ("chain", "tree", "batch", "reuse")),
        ("tree", ("chain", "batch", "reuse")),
        ("changing_batch", ("chain", "tree", "reuse")),
        ("prompt_reuse", ("chain", "tree", "batch")),
        ("eos_in_block", ()),
    ],
)
def test_a_mode_is_certified_only_if_its_fixtures_ran(skipped, modes):
    decision = verdict(checks(**{skipped: "not_applicable"}), False)
    assert (decision.passed, decision.modes) == (bool(modes), modes)


def test_the_verdict_needs_no_torch():
    code = (
        "import sys, draftgate.subjects.engine.verifier.verdict; sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
