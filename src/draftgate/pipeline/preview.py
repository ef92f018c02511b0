"""One request as it will be sent, for the terminal alone: it is the user's own text."""

import json
from typing import Any

from draftgate.evidence.view import Evidence
from draftgate.settings.decoding import DecodingSettings
from draftgate.study.frozen_rows import ALIASES, SERVED, Alias, Messages
from draftgate.study.prompts import Encoded

_MOST_LETTERS, _MOST_ITEMS = 160, 6


def preview(workload: Evidence, decoding: DecodingSettings) -> str:
    names = {one.alias: one.name for one in workload.rows(ALIASES.name, Alias)}
    rows = zip(
        workload.rows("prompt_text", Encoded), workload.rows("prompt_text", Messages), strict=True
    )
    prompt, text = next(pair for pair in rows if pair[0].split == "test")
    query = prompt.query(decoding)
    if request := query.request:
        lead = f"goes to {request.route}"
        body = {"model": names[SERVED]} | request.body | {"stream": True}
    else:
        lead = f"has {len(prompt.tokens)} tokens for our engine"
        body = {"messages": json.loads(text.messages), "max_tokens": query.max_new_tokens}
        body["temperature"] = query.sampling.temperature
    lines = [f"The request {_shown(names[prompt.prompt_id])} {lead}. Long parts are cut here:"]
    for name, value in body.items():
        listed = isinstance(value, list) and value and isinstance(value[0], dict)
        shown = (
            [f"\n    {_shown(item)}" for item in _cut(value)]
            if listed
            else [f" {_shown(_cut(value))}"]
        )
        lines.append(f"  {_shown(name)}:{''.join(shown)}")
    others = (pair for pair in names.items() if pair[0].startswith(("field-", "model-")))
    if legend := ", ".join(f"{alias} is {_shown(name)}" for alias, name in others):
        lines.append(f"In public results, {legend}.")
    return "\n".join(lines)


def _cut(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _cut(one) for name, one in value.items()}
    if isinstance(value, list):
        half = _MOST_ITEMS // 2
        kept = value if len(value) <= _MOST_ITEMS else [*value[:half], "…", *value[-half:]]
        return [*map(_cut, kept)]
    too_long = isinstance(value, str) and len(value) > _MOST_LETTERS
    return f"{value[:_MOST_LETTERS]}…" if too_long else value


def _shown(value: Any) -> str:
    """No letter of it can steer a terminal."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(one if one.isprintable() else ascii(one)[1:-1] for one in text)
