"""The serving decision of a server study: is it correct, should I serve it, with which flags?"""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from draftgate.backends.servers.command import added_flags
from draftgate.evidence.names import POOLED
from draftgate.evidence.view import Evidence, Findings, Finished
from draftgate.settings.decoding import DecodingSettings
from draftgate.settings.server import ORDINARY, Endpoint
from draftgate.settings.study import StudySettings
from draftgate.stats.load_gain import Gain
from draftgate.study.looks import ServingRow, untimed_strata
from draftgate.subjects.server.baseline import SERVING


def derive(evidence: Evidence) -> Findings:
    study = evidence.setting("study", StudySettings)
    gate, timing, baseline = map(
        evidence.upstream, ("server_gate", "server_timing", "server_baseline")
    )
    found, arm = baseline.manifest.summary, baseline.manifest.summary["arm"]
    endpoints = gate.setting("servers", dict[str, Endpoint])
    servers = {row.arm: row for row in gate.records("servers")}
    policy = timing.setting("decoding", DecodingSettings).policy
    serving = [row for row in baseline.rows("serving", ServingRow) if row.stratum != POOLED]
    serving += untimed_strata(evidence, serving)
    kind, load = (
        f"{gate.manifest.summary['server']} {servers[arm].build}".strip(),
        _load(evidence, arm),
    )
    faulty = evidence.upstream("server_sweep").manifest.summary.get("faulty", [])
    summary = {
        "title": f"{study.id} ({study.label}): {policy} decoding",
        "smoke": study.smoke,
        "prespecified": study.prespecified,
        "subject": f"{kind} with {servers[arm].model}",
        "policy": policy,
        "claim": _claim(gate, timing, load, arm),
        "confidence": found["confidence"],
        "serving": [asdict(row) for row in serving],
        "retimed": None,
        "load": load,
        "server": {
            "arm": arm,
            "overall": found["overall"],
            "command": endpoints[arm].line or None,
            "flags": added_flags(endpoints[ORDINARY], endpoints[arm]),
            "url": endpoints[arm].url,
            "arms": gate.manifest.summary["arms"] | dict.fromkeys(faulty, "fault"),
            "exactness": _exactness(gate, [timing, evidence.upstream("server_load")], arm),
            "load_limit": found["limit"]["finding"],
            "caveats": list(_caveats(gate, timing, endpoints, arm)),
        },
    }
    verdicts = f"{found['overall']['verdict']}; under load: {load['verdict']}"
    return Findings(
        "passed", f"{study.caveat}{policy}; {kind}, {arm}: {verdicts}", summary, {SERVING: serving}
    )


def _exactness(gate: Finished, timed: list[Finished], arm: str) -> str:
    """A clean gate must not hide what later outputs showed."""
    later = {identity for job in timed for identity in job.manifest.summary.get("outputs", {})}
    words = {"unpaired": "partly audited", "near_tie": "rounding", "sampled": "passed"}
    outcome = gate.manifest.summary["arms"][arm]
    return str(next((word for identity, word in words.items() if identity in later), outcome))


def _claim(gate: Finished, timing: Finished, load: dict[str, Any], arm: str) -> str:
    reason = next(row.reason for row in gate.records("arms") if row.arm == arm)
    claim = f"in the gate's greedy requests, {reason}; on the test split, "
    claim += timing.manifest.summary["claim"]
    if "claim" in load:
        claim += f"; under load, {load['claim']}"
    if law := gate.manifest.summary["law"]:
        claim += (
            f"; {law['draws']} draws from each of two prefixes agree with the ordinary server's, "
            f"in a test that would catch a probability that is off by {law['detectable']:.2f}"
        )
    return claim


def _load(evidence: Evidence, arm: str) -> dict[str, Any]:
    check, baseline = evidence.upstream("server_load"), evidence.upstream("server_baseline")
    if check.manifest.verdict == "skipped":
        return {"verdict": "not checked", "reason": check.manifest.reason}
    gains = dict(zip(baseline.frame("gains")["level"], baseline.rows("gains", Gain), strict=True))
    asked = check.setting("clients", list[int])[0]
    clients = asked if asked in gains else int(max(gains))
    return {
        "clients": clients,
        "arm": arm,
        "claim": check.manifest.summary["claim"],
        **asdict(gains[clients]),
    }


def _caveats(
    gate: Finished, timing: Finished, endpoints: dict[str, Endpoint], arm: str
) -> Iterator[str]:
    """What the evidence could not see."""
    found, pair = gate.manifest.summary, (ORDINARY, arm)
    if urls := " and ".join(name for name in pair if endpoints[name].url):
        yield (
            f"Reached by URL: {urls}. We could not see its flags or hardware, other traffic or "
            "other work on its machine, or what it had been sent before"
        )
    if unhashed := " and ".join(
        name for name in pair if name in gate.setting("unhashed", list[str])
    ):
        yield f"The model of {unhashed} is no local file, so a change to it would go unnoticed"
    if not found["shows_ids"]:
        yield (
            "This dialect shows text and no token ids, so an output is audited only up to its "
            "first difference. It cannot switch off the prompt cache or the server's own "
            "sampling filters"
        )
    if not found["noise_samples"]:
        yield "No noise could be measured, so the limit on rounding is server.gate.floor"
    for untested in found["untested"]:
        yield f"The gate could not test {untested}, as the ordinary server's echo never came to one"
    if next(row.drafted for row in gate.records("arms") if row.arm == arm) is None:
        yield f"{arm} shows no draft counts, so nothing proves that it speculated"
    if not found["together"]:
        yield "The servers took turns in blocks, and the intervals leave out a drift between blocks"
    if retried := timing.manifest.summary["retried"]:
        yield f"{retried} of the test prompts had to be sent again, and count in no figure"
    for name, reason in found["left_out"].items():
        yield f"The preset {name} was left out: {reason}"
