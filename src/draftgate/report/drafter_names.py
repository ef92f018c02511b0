"""What each drafter of a study is, in words."""

from collections.abc import Mapping
from typing import Any

from draftgate.evidence.names import EAGER, PILOT_PREFIX
from draftgate.evidence.records import Manifest
from draftgate.pilot.records import Candidates, Entry, PilotSweep
from draftgate.settings.server import ORDINARY
from draftgate.subjects.engine.records import FreeDrafters, Swept
from draftgate.subjects.server.records import Gate, endpoints_in

_CLASSES = {
    "lookup.PromptLookup": "guesses what followed the last few tokens earlier in the request",
    "suffix.SuffixLookup": "guesses what followed the longest repeated phrase of the request",
    "ngram.NgramDrafter": "guesses what most often came next in the model's earlier answers",
    "recycling.TokenRecycling": "guesses what the model ranked highly earlier in the request",
    "assistant.Assistant": "guesses with a smaller pretrained model",
    "auto.Auto": "guesses from the request's own text and the model's earlier rankings",
    "auto_assistant.AutoAssistant": "guesses with the free drafters and a smaller model together",
    "eagle3.Eagle3": "guesses with a published EAGLE-3 head, from three of the model's layers",
    "eagle3.AutoEagle3": "guesses with the free drafters and a published EAGLE-3 head together",
}
_TRAINED = {
    "eagle": "an EAGLE-3 head, trained here, that guesses from three of the model's layers",
    "head": "a small network, trained here, that guesses from the model's last layer",
    "assistant": "a small language model, trained here",
    "ncm": "a next-concept model, trained here, which guesses a block of tokens at once",
}


def drafter_meanings(jobs: Mapping[str, Manifest]) -> dict[str, str]:
    """By the names that the tables use. Each completes "NAME ..."."""
    meanings: dict[str, str] = {}
    if swept := jobs.get(Swept.JOB):
        drafters = swept.settings_as(FreeDrafters).drafters
        meanings |= {name: _free(entry) for name, entry in drafters.items()}
    if pilot := jobs.get(PilotSweep.JOB):
        meanings |= _trained(pilot.settings_as(Candidates).arms)
    if (gate := jobs.get(Gate.JOB)) and not gate.ruled_out:  # A study may have no server.
        for name, server in endpoints_in(gate).items():
            if name != ORDINARY:
                what = f"the server with {server.flags}"
                meanings[name] = f"is {what if server.flags else 'your speculative server'}"
    return meanings


def _trained(arms: Mapping[str, Entry]) -> dict[str, str]:
    meanings = {
        "teacher_ngrams": f"{_CLASSES['auto.Auto']}, and from word sequences in the training text. "
        "It shows what that text gives without any training"
    }
    for name, arm in arms.items():
        trained = _TRAINED[arm.kind]
        if arm.factor:  # The tables of what was learnt leave the prefix out.
            trained += f", with another {arm.factor}"
            meanings[name] = f"is {trained}"
        meanings[PILOT_PREFIX + name] = f"is {trained}"
        merged = f"{PILOT_PREFIX}{name}_merged"
        meanings[merged] = f"is the free drafters pooled with {trained}"
        meanings[merged + EAGER] = f"{meanings[merged]}; it asks that network more often"
    return meanings


def _free(entry: Mapping[str, Any]) -> str:
    kind = entry["_target_"].removeprefix("draftgate.drafters.")
    meaning = _CLASSES.get(kind, f"is your own drafter, {entry['_target_']}")
    if kind == "auto.Auto" and entry.get("responses", True):
        meaning += ", and from word sequences in its earlier answers"
    if entry.get("adaptive"):
        meaning += "; it chooses how many guesses to have checked"
    return meaning
