"""What the audited outputs of a job allow it to claim."""

from collections import Counter
from typing import Any

import pandas as pd

from draftgate.settings.decoding import DecodingSettings

_CHECKS = {
    "generate": "compared with generate",
    "forward": "checked by one forward of the reference",
    "ordinary": "compared with ordinary decoding",
}


def exactness(outputs: pd.DataFrame, decoding: DecodingSettings) -> dict[str, Any]:
    """`outputs` has `identity`, `check`, `arm` and `prompt_id`."""
    counts, checks, total = Counter(outputs["identity"]), Counter(outputs["check"]), len(outputs)
    reference = "ordinary decoding" if checks.keys() - {"none"} == {"ordinary"} else "the reference"
    if counts["mismatch"]:
        first = outputs[outputs["identity"] == "mismatch"].iloc[0]
        claim = (
            f"{counts['mismatch']} of {total} outputs differ from {reference}, first "
            f"{first['arm']} on {first['prompt_id']}; see mismatches.parquet"
        )
    elif counts["near_tie"]:
        claim = f"{counts['near_tie']} of {total} outputs leave {reference} at a near tie"
    elif decoding.lenience:
        claim = "APPROXIMATE: lenient outputs only approximate the target's law"
    elif counts["sampled"] == total:
        claim = "outputs follow the target's law; tokens were not compared"
    else:
        ways = ", ".join(f"{checks[name]} {how}" for name, how in _CHECKS.items() if checks[name])
        which = "greedy output" if counts["sampled"] else "output"
        if checks["ordinary"] and reference == "the reference":
            reference = "ordinary decoding or, in a subsample, to the reference"
        claim = f"every {which} is token-identical to {reference} ({ways})"
    if 0 < counts["sampled"] < total and not (counts["mismatch"] or decoding.lenience):
        claim += f"; the {counts['sampled']} sampled outputs follow the target's law, uncompared"
    faults = {"near_ties": counts["near_tie"], "mismatches": counts["mismatch"]}
    return {"policy": decoding.policy, "claim": claim, "checks": dict(checks), **faults}


def unsteady_arm(rounds: pd.DataFrame) -> str | None:
    """An arm that drafted differently when a greedy prompt was repeated."""
    traces: dict[tuple[str, str], bytes] = {}
    for (arm, prompt, _), own in rounds.groupby(["arm", "prompt_id", "request"]):
        trace = own[["drafted", "accepted"]].to_numpy().tobytes()
        if traces.setdefault((arm, prompt), trace) != trace:
            return str(arm)
    return None
