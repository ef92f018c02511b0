"""What the audited outputs of a job allow it to claim."""

from collections import Counter
from typing import Any

import pandas as pd

from draftgate.settings.decoding import DecodingSettings


def exactness(outputs: pd.DataFrame, decoding: DecodingSettings, reference: str) -> dict[str, Any]:
    """`outputs` has `identity`, `arm` and `prompt_id`. `reference` names what they were held to."""
    counts, total = Counter(outputs["identity"]), len(outputs)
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
    elif decoding.temperature:
        claim = "outputs follow the target's law; tokens were not compared"
    else:
        claim = f"every output is token-identical to {reference}"
    faults = {"near_ties": counts["near_tie"], "mismatches": counts["mismatch"]}
    return {"policy": decoding.policy, "claim": claim, **faults}


def unsteady_arm(rounds: pd.DataFrame) -> str | None:
    """An arm that drafted differently when a greedy prompt was repeated."""
    traces: dict[tuple[str, str], bytes] = {}
    for (arm, prompt, _), own in rounds.groupby(["arm", "prompt_id", "request"]):
        trace = own[["drafted", "accepted"]].to_numpy().tobytes()
        if traces.setdefault((arm, prompt), trace) != trace:
            return str(arm)
    return None
