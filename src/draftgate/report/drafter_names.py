"""What each drafter of a study is, in words."""

from collections.abc import Mapping
from typing import Any

from draftgate.evidence.names import EAGER, PILOT_PREFIX
from draftgate.evidence.records import Manifest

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

    def setting(job: str, name: str) -> Any:
        return jobs[job].ingredients.settings.get(name, {}) if job in jobs else {}

    meanings = {name: _free(one) for name, one in setting("draft_sweep", "drafters").items()}
    for name, arm in setting("pilot_sweep", "arms").items():
        trained = _TRAINED[arm["kind"]] + f", with another {arm['factor']}" * bool(arm["factor"])
        meanings[PILOT_PREFIX + name] = f"is {trained}"
        if arm["factor"]:  # The tables of what was learnt leave the prefix out.
            meanings[name] = f"is {trained}"
        merged = f"{PILOT_PREFIX}{name}_merged"
        meanings[merged] = f"is the free drafters pooled with {trained}"
        meanings[merged + EAGER] = f"{meanings[merged]}; it asks that network more often"
        meanings["teacher_ngrams"] = (
            f"{_CLASSES['auto.Auto']}, and from word sequences in the training text. It shows what "
            "that text gives without any training"
        )
    servers = setting("server_gate", "servers")
    for name in servers.keys() - {"ordinary"}:
        flags = servers[name]["flags"]
        meanings[name] = f"is the server with {flags}" if flags else "is your speculative server"
    return meanings


def _free(entry: Mapping[str, Any]) -> str:
    kind = entry["_target_"].removeprefix("draftgate.drafters.")
    meaning = _CLASSES.get(kind, f"is your own drafter, {entry['_target_']}")
    if kind == "auto.Auto" and entry.get("responses", True):
        meaning += ", and from word sequences in its earlier answers"
    return meaning + "; it chooses how many guesses to have checked" * bool(entry.get("adaptive"))
