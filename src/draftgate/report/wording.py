"""The sentences about a serving decision that the terminal and the report share."""

from collections.abc import Mapping, Sequence
from typing import Any

from draftgate.report.text import several
from draftgate.settings.study import StudySettings


def bracketed(value: float | None, low: float | None, high: float | None) -> str:
    interval = "" if low is None else f" [{low:.2f}, {high:.2f}]"
    return "" if value is None else f"{value:.2f}x{interval}"


def departure_note(study: StudySettings, overrides: Sequence[str]) -> str:
    if not study.departs:
        return ""
    cause = " ".join(overrides) or f"its config or data files are not those declared for {study.id}"
    return f"This run departs from the prespecified study: {cause}"


def server_answer(summary: Mapping[str, Any]) -> str:
    server = summary["server"]
    overall, arm = server["overall"], server["arm"]
    lead = {"on": "Turn speculation on", "off": "Leave speculation off"}
    gain = bracketed(overall["speedup"], overall["low"], overall["high"]) or "no figure"
    answer = (
        f"{lead.get(overall['verdict'], 'No verdict yet')} for {summary['subject']}. The best arm, "
        f"{arm}, gives {gain} on {several(overall['documents'], 'test document')}, one request at "
        f"a time: {overall['reason']}."
    )
    load = summary["load"]
    if overall["verdict"] == "on" and load["verdict"] != "on":
        where = f"with {several(load['clients'], 'client')}" if "clients" in load else "under load"
        answer += f" That gain is not shown {where}."
    return answer


def overall_note(summary: Mapping[str, Any]) -> str:
    overall = summary["overall"]
    gain = bracketed(overall["speedup"], overall["low"], overall["high"]) or "no figure"
    return (
        f"All the traffic, in its own mix and with each stratum's drafter: {overall['verdict']}, "
        f"at {gain} on the baseline's {several(overall['documents'], 'document')}; "
        f"{overall['reason']}."
    )


def lines_to_copy(server: Mapping[str, Any]) -> dict[str, str]:
    """By their labels. Only an "on" is worded as advice."""
    on = server["overall"]["verdict"] == "on"
    lines = {
        "Add these flags:" if on else "The flags that were timed:": server["flags"],
        "The whole command:" if on else "The command that was timed:": server["command"],
        "Serve as this server does:" if on else "The server that was timed:": server["url"],
    }
    return {label: line for label, line in lines.items() if line}


def method_note(summary: Mapping[str, Any]) -> str:
    note = (
        f"whole requests, one at a time, against ordinary decoding on {summary['subject']}. The "
        f"strata's intervals are sized to hold together at {summary['confidence']:.0%}, over all "
        "looks."
    )
    if again := summary["retimed"]:
        note += (
            f" Timed twice, {several(again['prompts'], 'prompt')} gave {again['first']:.2f}x and "
            f"then {again['second']:.2f}x."
        )
    return note


def load_note(summary: Mapping[str, Any]) -> str:
    load = summary["load"]
    if "clients" not in load:
        return f"not checked, as {load['reason']}."
    gain = bracketed(load["gain"], load["low"], load["high"]) or "no figure"
    note = (
        f"{load['verdict']} with {several(load['clients'], 'client')} at once, where {load['arm']} "
        f"gives {gain}: {load['reason']}."
    )
    if server := summary.get("server"):
        return f"{note} Over the loads tried, {server['load_limit']}."
    if load["verdict"] != "on" and any(row["verdict"] == "on" for row in summary["serving"]):
        note += ' So "on" is shown only for one request at a time.'
        note += " `draftgate run serving` tries other loads."
    return note if "near tie" not in load["claim"] else f"{note} There, {load['claim']}."


def training_sentence(training: Mapping[str, Any]) -> str:
    leads = {"go": "Yes, train one", "no-go": "No, do not train one"}
    return f"{leads.get(training['verdict'], 'Not on this evidence')}: {training['reason']}."


def training_strata(training: Mapping[str, Any]) -> str:
    """Empty for one stratum, and for results that have the mix's verdict alone."""
    rows = [
        f"{row['stratum']} {row['verdict']} at {bracketed(row['gain'], row['low'], row['high'])}"
        for row in training.get("strata", ())
    ]
    return f"That is for the traffic's mix. By stratum: {'; '.join(rows)}." if len(rows) > 1 else ""
