"""What the audited outputs of a job allow it to claim."""

from collections import Counter

import pandas as pd

from draftgate.evidence.view import Evidence, Findings
from draftgate.settings.decoding import DecodingSettings
from draftgate.settings.server import ORDINARY
from draftgate.stats.outcomes import Correct
from draftgate.stats.runs import reused_share
from draftgate.study.records import Requests
from draftgate.study.verdicts import Audited, Timed

_CHECKS = {
    "generate": "compared with generate",
    "forward": "checked by one forward of the reference",
    "ordinary": "compared with ordinary decoding",
}
_CORRECT = {
    "near_tie": Correct.ROUNDING,
    "unpaired": Correct.CANNOT_TELL,
    "mismatch": Correct.FAULT,
}


def audited(outputs: pd.DataFrame, decoding: DecodingSettings, reused: float | None) -> Audited:
    """`outputs` has `identity`, `check`, `arm` and `prompt_id`."""
    counts = Counter(outputs["identity"])
    return Audited(
        policy=decoding.policy,
        correct=Correct.worst(*(_CORRECT[found] for found in counts.keys() & _CORRECT)),
        claim=_claim(outputs, lenient=bool(decoding.lenience)),
        outputs=counts,
        checks=Counter(outputs["check"]),
        near_ties=counts["near_tie"],
        mismatches=counts["mismatch"],
        reused_share=reused,
    )


def _claim(outputs: pd.DataFrame, *, lenient: bool) -> str:
    counts, checks, total = Counter(outputs["identity"]), Counter(outputs["check"]), len(outputs)
    reference = "ordinary decoding" if checks.keys() - {"none"} == {"ordinary"} else "the reference"
    if counts["mismatch"]:
        first = outputs[outputs["identity"] == "mismatch"].iloc[0]
        return (
            f"{counts['mismatch']} of {total} outputs differ from {reference} by more than "
            f"rounding, first {first['arm']} on {first['prompt_id']}; see mismatches.parquet"
        )
    if lenient:
        return "APPROXIMATE: lenient outputs only approximate the target's law"
    if not total:
        return "no output was compared"
    claims = []
    if counts["near_tie"]:
        claims.append(f"{counts['near_tie']} of {total} outputs leave {reference} at a near tie")
    if counts["unpaired"]:
        claims.append(f"{counts['unpaired']} of {total} differ where a stream hid the token ids")
    if not claims and counts["identical"]:
        ways = ", ".join(f"{checks[name]} {how}" for name, how in _CHECKS.items() if checks[name])
        which = "greedy output" if counts["sampled"] else "output"
        if checks["ordinary"] and reference == "the reference":
            reference = "ordinary decoding or, in a subsample, to the reference"
        claims.append(f"every {which} is token-identical to {reference} ({ways})")
    if counts["sampled"]:
        claims.append(
            f"{counts['sampled']} outputs were sampled, so their tokens were not compared"
        )
    return "; ".join(claims)


def faults_in(requests: pd.DataFrame) -> dict[str, str]:
    """Each arm's first wrong output."""
    wrong = requests[requests["identity"] == "mismatch"].drop_duplicates("arm")
    return {row.arm: f"on {row.prompt_id}, {row.breach}" for row in wrong.itertuples()}


def timed_summary(requests: pd.DataFrame, decoding: DecodingSettings) -> Timed:
    ordinary = requests[requests["arm"] == ORDINARY]
    first = ordinary[(ordinary["condition"] == "measured") & (ordinary["repeat"] == 0)]
    # The ordinary side's own outputs count where they were held to something.
    unheld = ordinary.index[(ordinary["check"] == "none") & (ordinary["identity"] != "mismatch")]
    return Timed(
        **dict(audited(requests.drop(unheld), decoding, reused_share(first))),
        requests=len(requests),
        prompts=len(first),
        sampled_prompts=(first["identity"] == "sampled").sum(),
        ended_in_thought=first["in_thought"].sum(),
        retried=(ordinary["condition"] == "retried").sum(),
    )


def timed_findings(evidence: Evidence) -> Findings:
    """Failed if an output differs by more than a near tie, or a drafter remembers its requests."""
    requests, rounds = evidence.frame("requests"), evidence.frame("rounds")
    summary = timed_summary(requests, evidence.settings(Requests).decoding)
    if faults := faults_in(requests):
        return Findings(
            "failed", f"{summary.claim}; {next(iter(faults.values()))}", summary, faults=faults
        )
    greedy = requests.loc[requests["identity"] != "sampled", "request"]
    if arm := _unsteady_arm(rounds[rounds["request"].isin(greedy)]):
        claim = (
            f"{arm} drafted differently when a prompt was repeated, so its timings are void; "
            "a drafter must not learn across requests or draw unseeded numbers"
        )
        return Findings("failed", claim, summary.model_copy(update={"claim": claim}))
    return Findings("passed", summary.claim, summary)


def _unsteady_arm(rounds: pd.DataFrame) -> str | None:
    traces: dict[tuple[str, str], bytes] = {}
    for (arm, prompt, _), own in rounds.groupby(["arm", "prompt_id", "request"]):
        trace = own[["drafted", "accepted"]].to_numpy().tobytes()
        if traces.setdefault((arm, prompt), trace) != trace:
            return str(arm)
    return None
