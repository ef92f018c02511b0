"""Choose among the servers that passed the gate, and say what the gate could not see."""

import json
from collections.abc import Iterator
from typing import Any

from draftgate.backends.servers.command import added_flags
from draftgate.backends.servers.running import dialect_of
from draftgate.evidence.job import Job
from draftgate.evidence.view import Evidence, Findings
from draftgate.settings.server import ORDINARY
from draftgate.study.sweep import LiveChoice, choose, time_arms
from draftgate.study.verdicts import Launch
from draftgate.subjects.server.fleet import ServerRow
from draftgate.subjects.server.gate.verdict import ArmRow
from draftgate.subjects.server.records import Gate, GateJob, OnServers, endpoints_of
from draftgate.subjects.server.subject import ServerSubject


def measure(job: Job) -> None:
    if len(arms := job.summary_of(Gate).contenders) > 1:
        with ServerSubject(job) as subject:
            time_arms(subject, arms)


def derive(evidence: Evidence) -> Findings:
    if len((gate := evidence.summary_of(Gate)).contenders) > 1:
        return choose(evidence, gate.arms, lambda arm: _from_the_gate(evidence, arm))
    (arm,) = gate.contenders
    considered = sum(gate.searched.methods.values()) if gate.searched else 1
    known = _from_the_gate(evidence, arm)
    summary = LiveChoice(
        arm=arm, arms=gate.arms, considered=considered, searched=gate.searched, **known
    )
    reason = f"the best of {considered} settings" if gate.searched else "the only arm"
    return Findings("passed", f"{arm} is {reason}", summary)


def _from_the_gate(evidence: Evidence, arm: str) -> dict[str, Any]:
    gated, gate = evidence.upstream(Gate.JOB), evidence.summary_of(Gate)
    endpoints, dialect = endpoints_of(evidence), dialect_of(evidence.settings(OnServers).client)
    server = next(row for row in gated.rows("servers", ServerRow) if row.arm == arm)
    found = next(row for row in gated.rows("arms", ArmRow) if row.arm == arm)
    claim = f"in the gate's greedy requests, {found.reason}"
    checked = gate.checked.get(arm)
    if checked and checked.sampled:
        claim += f"; no test tells {checked.sampled} sampled outputs from the ordinary server's"
    if gate.law:
        claim += f", though one would catch tokens whose chance is off by {gate.law.detectable:.2f}"
    own = {"model": endpoints[arm].model} if endpoints[arm].model else {}
    added = own | endpoints[arm].fields
    return {
        "subject": f"{f'{gate.server} {server.build}'.strip()} with {server.model}",
        "gate_claim": claim,
        "gate_rounded_tokens": found.divergences,
        "launch": Launch(
            flags=added_flags(endpoints[ORDINARY], endpoints[arm]),
            command=endpoints[arm].line or None,
            url=endpoints[arm].url,
            request=json.dumps(added) if added else None,
        ),
        "checked": checked,
        "against_itself": gate.checked.get(ORDINARY),
        "caveats": [*_caveats(gated, gate, found)],
        "side_effects": [*dialect.side_effects(endpoints[arm].line)],
    }


def _caveats(gated: Evidence, gate: Gate, chosen: ArmRow) -> Iterator[str]:
    """Doubts about its outputs come first, since the terminal shows only a few."""
    if chosen.drafted is None:
        yield f"{chosen.arm} shows no draft counts, so nothing proves that it speculated"
    reference, checked = gate.reference, gate.checked.get(chosen.arm)
    if reference and not reference.alternatives:
        yield "The server gives no log-probabilities, so only the rate of its changes was tested"
    elif reference and reference.continues_with is None and chosen.divergences:
        yield "The server cannot go on with an answer, so a text was scored up to its first change"
    if checked and checked.sampled and not gate.law:
        yield "Sampled outputs came without log-probabilities, so the test of their law is coarse"
    pair, endpoints = (ORDINARY, chosen.arm), gated.settings(OnServers).servers | gate.found
    if urls := " and ".join(name for name in pair if endpoints[name].url):
        yield (
            f"Reached by URL: {urls}. We may not see its flags, hardware or other clients. "
            "After a restart with other flags, run with --force"
        )
    rows, unhashed = gated.rows("servers", ServerRow), gated.settings(GateJob).unhashed
    unseen = {
        "model": any(name in unhashed for name in pair),
        "program": any(row.arm in pair and not row.build_in_key for row in rows),
    }
    if parts := " and ".join(part for part, is_unseen in unseen.items() if is_unseen):
        yield f"Nothing names the server's {parts}. If it comes to load another, run with --force"
    if endpoints[chosen.arm].url and endpoints[chosen.arm].url == endpoints[ORDINARY].url:
        yield (
            "Both sides are one server. Where they share its cache, whichever came second was "
            "charged the first one's time to its first token"
        )
    for untested in gate.untested:
        yield f"The gate could not test {untested}, as the ordinary server's echo never came to one"
    if any(row.arm in pair and not row.work_in_sight for row in rows):
        yield "A server's processes are out of our sight, so other work beside it was not judged"
    if not gate.together:
        yield "The servers took turns in blocks, which widens the intervals"
    for name, reason in gate.left_out.items():
        yield f"We left out {name}: {reason}"
