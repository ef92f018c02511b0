"""The gate's decision, from its checks alone, so that it can be derived again without torch."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

from draftgate.subjects.engine.verifier.records import Check, Mode

FIXTURES: dict[str, Mode] = {
    "no_proposal": "chain",
    "oracle_proposal": "chain",
    "wrong_first_token": "chain",
    "later_mismatch": "chain",
    "all_match": "chain",
    "eos_in_block": "chain",
    "small_budget": "chain",
    "token_change": "chain",
    "unsupported": "chain",
    "context_limit": "chain",
    "one_token_prompt": "chain",
    "processors": "chain",
    "stop_string": "chain",
    "commit": "chain",
    "cancellation": "chain",
    "reentrancy": "chain",
    "best_chain": "chain",
    "tree": "tree",
    "widest_tree": "tree",
    "ragged_batch": "batch",
    "changing_batch": "batch",
    "prompt_reuse": "reuse",  # Only for a study that switches it on.
}
_ALLOW = "To accept rounding, set verifier.allow_near_ties=true"
_OPTIONAL = {"stop_string"}  # It needs a tokenizer, and an output that decodes to text.


@dataclass(frozen=True, slots=True)
class Verdict:
    passed: bool
    reason: str
    modes: tuple[Mode, ...] = ()  # Those that may be timed.


def verdict(checks: Iterable[Check], allow_near_ties: bool) -> Verdict:
    """Passed if every fixture is there, nothing failed, and chains at least are certified."""
    rows = list(checks)
    known = ("passed", "near_tie", "not_applicable")
    if failed := [row for row in rows if row.status not in known]:
        return Verdict(False, f"{len(failed)} of {len(rows)} checks failed; {_first(failed)}")
    there = {row.fixture for row in rows} | {"prompt_reuse"}
    if absent := [name for name in FIXTURES if name not in there]:
        return Verdict(False, f"the checks are incomplete: none of {', '.join(absent)}")
    ties = [row for row in rows if row.status == "near_tie"]
    if ties and not allow_near_ties:
        reason = f"{len(ties)} of {len(rows)} checks met a near tie, which is not allowed"
        return Verdict(False, f"{reason}; {_first(ties)}. {_ALLOW}")

    ran = [row for row in rows if row.status != "not_applicable"]
    shown = {row.fixture for row in ran} | _OPTIONAL
    lacking = {
        mode: [name for name in FIXTURES if FIXTURES[name] == mode and name not in shown]
        for mode in get_args(Mode)
    }
    if lacking["chain"]:
        return Verdict(False, f"this target could not run {', '.join(lacking['chain'])}")
    modes = tuple(mode for mode, names in lacking.items() if not names)
    outcome = f"{len(ties)} of them with rounding" if ties else "with identical tokens"
    reason = f"{len(ran)} checks passed, {outcome}; certified for {', '.join(modes)}"
    return Verdict(True, reason, modes)


def _first(rows: list[Check]) -> str:
    return f"the first is {rows[0].fixture} ({rows[0].case}): {rows[0].detail}"
