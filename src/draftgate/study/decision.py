"""Is it correct, and should I serve it? For each stratum alone, and then under a short load."""

from collections import Counter
from dataclasses import asdict
from typing import Any

import pandas as pd

from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.settings.decision import Thresholds
from draftgate.settings.decoding import DecodingSettings
from draftgate.settings.study import StudySettings
from draftgate.stats.exactness import exactness
from draftgate.stats.load_gain import load_gain
from draftgate.stats.mix import traffic_shares
from draftgate.study.looks import Looks, ServingRow, untimed_strata

SERVING = Table("serving", ServingRow)


def derive(evidence: Evidence) -> Findings:
    study = evidence.setting("study", StudySettings)
    timings = [evidence.upstream(job) for job in ("baseline_timing", "decision_timing")]
    calls = [one.frame("requests") for one in timings if one.manifest.verdict == "passed"]
    measured = [one[one["condition"] == "measured"] for one in calls]
    looks, requests = Looks.declared(evidence, measured[0]), pd.concat(measured, ignore_index=True)
    serving = [looks.verdict(stratum, requests) for stratum in looks.looks]
    serving += untimed_strata(evidence, serving)

    baseline, load = evidence.upstream("lookup_baseline").manifest.summary, _load(evidence)
    exact = exactness(pd.concat(calls), timings[0].setting("decoding", DecodingSettings))
    is_mixed = len(traffic_shares(evidence)) > 1
    summary = {
        "title": f"{study.id} ({study.label}): {exact['policy']} decoding",
        "smoke": study.smoke,
        "prespecified": study.prespecified,
        "subject": "draftgate's own engine",
        "policy": exact["policy"],
        "claim": exact["claim"],
        "rounding": _rounding(evidence, exact["near_ties"]),
        "confidence": baseline["confidence"],
        "serving": [asdict(row) for row in serving],
        "overall": asdict(looks.overall(measured[0])) if is_mixed else None,
        "retimed": baseline["retimed"],
        "load": load,
    }
    counts = ", ".join(f"{n} {one}" for one, n in Counter(row.verdict for row in serving).items())
    reason = f"{study.caveat}{exact['policy']}; strata: {counts}; under load: {load['verdict']}"
    if any((rounding := summary["rounding"]).values()):
        changed = (
            f"rounding changed {rounding['gate_tokens']} tokens in the gate, "
            f"{rounding['timed_outputs']} timed outputs and {rounding['load_outputs']} under load"
        )
        reason += f"; {changed}"
        compared = exact["near_ties"] or "identical" in exact["claim"]
        summary["claim"] = f"{'no fault was found' if compared else exact['claim']}; {changed}"
    return Findings("passed", reason, summary, {SERVING: serving})


def _rounding(evidence: Evidence, timed_outputs: int) -> dict[str, int]:
    gate, load = (
        evidence.upstream(job).manifest.summary for job in ("verifier_gate", "load_check")
    )
    return {
        "gate_tokens": gate["rounded_tokens"],
        "timed_outputs": timed_outputs,
        "load_outputs": load.get("near_ties", 0),
    }


def _load(evidence: Evidence) -> dict[str, Any]:
    check = evidence.upstream("load_check")
    if check.manifest.verdict == "skipped":
        return {"verdict": "not checked", "reason": check.manifest.reason}
    replays, bars = check.frame("replays"), evidence.setting("thresholds", Thresholds)
    confidence = evidence.upstream("lookup_baseline").manifest.summary["confidence"]
    return {
        "clients": int(replays["level"].iloc[0]),
        "arm": check.frame("setup")["arm"].iloc[0],
        "claim": check.manifest.summary["claim"],
        **asdict(load_gain(replays, check.frame("served"), confidence, bars)),
    }
