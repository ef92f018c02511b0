"""What the audited outputs of a job allow it to claim."""

from collections import Counter

import pandas as pd

from draftgate.evidence.view import Evidence, Findings
from draftgate.measure.ruling import RAN_ON
from draftgate.settings.server import ORDINARY
from draftgate.stats.leanings import leaning_faults
from draftgate.stats.outcomes import Correct
from draftgate.stats.runs import reused_share
from draftgate.study.client_checks import COMPARED, counted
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


def audited(job: Evidence, outputs: pd.DataFrame, reused: float | None) -> Audited:
    """`outputs` has `identity`, `check`, `arm` and `prompt_id`."""
    counts, decoding = Counter(outputs["identity"]), job.settings(Requests).decoding
    return Audited(
        policy=decoding.policy,
        correct=Correct.worst(*(_CORRECT[found] for found in counts.keys() & _CORRECT)),
        claim=_claim(outputs, lenient=bool(decoding.lenience)),
        outputs=counts,
        checks=Counter(outputs["check"]),
        near_ties=counts["near_tie"],
        mismatches=counts["mismatch"],
        reused_share=reused,
        checked=counted(job.frame(COMPARED.name)),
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
        claims.append(f"{counts['unpaired']} of {total} differ where no score shows why")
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


def faults_in(timed: Evidence) -> dict[str, str]:
    """Each arm's first wrong output, or else what is wrong with all its outputs together."""
    requests = timed.frame("requests")
    wrong = requests[requests["identity"] == "mismatch"].drop_duplicates("arm")
    single = {row.arm: f"on {row.prompt_id}, {row.breach}" for row in wrong.itertuples()}
    return leaning_faults(timed.frame(COMPARED.name)) | single


def timed_summary(timed: Evidence, requests: pd.DataFrame) -> Timed:
    """`requests` are that job's, with any earlier ones that count too."""
    refused = requests[requests["condition"] == "refused"]
    requests = requests.drop(refused.index)
    ordinary, measured = (
        requests[requests["arm"] == ORDINARY],
        requests.query("condition == 'measured' and repeat == 0"),
    )
    first = measured[measured["arm"] == ORDINARY]
    # The ordinary side's own outputs count where they were held to something.
    unheld = ordinary.index[(ordinary["check"] == "none") & (ordinary["identity"] != "mismatch")]
    found = audited(timed, requests.drop(unheld), reused_share(first))
    return Timed(
        **dict(found),
        requests=len(requests),
        prompts=len(first),
        sampled_prompts=(first["identity"] == "sampled").sum(),
        ended_in_thought=first["in_thought"].sum(),
        retried=(ordinary["condition"] == "retried").sum(),
        refused=refused["prompt_id"].nunique(),
        ran_on=measured.loc[measured["stop_reason"] == RAN_ON, "prompt_id"].nunique(),
        ended_at_budget=(first["stop_reason"] == "length").sum(),
        arm_reused_share=reused_share(measured.drop(first.index)),
    )


def timed_findings(evidence: Evidence) -> Findings:
    """Failed if an output differs by more than a near tie, or a drafter remembers its requests."""
    requests, rounds = evidence.frame("requests"), evidence.frame("rounds")
    summary = timed_summary(evidence, requests)
    if faults := faults_in(evidence):
        how = next(iter(faults.values()))
        reason = f"{summary.claim}; {how}" if summary.mismatches else how
        summary = summary.model_copy(update={"correct": Correct.FAULT})
        return Findings("failed", reason, summary, faults=faults)
    if summary.refused and not summary.prompts:
        return Findings("failed", "the ordinary server refused every request", summary)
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
