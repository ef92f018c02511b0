"""A user's response logs, as text for the n-gram drafters."""

import json
from collections.abc import Iterable
from pathlib import Path

from draftgate.errors import InputError
from draftgate.workloads.read import read_prompts
from draftgate.workloads.records import normalised_text


def read_responses(path: Path, field: str, held_out: Iterable[str]) -> tuple[list[str], int]:
    """The responses in column `field`, and how many were left out.

    `held_out` are the messages, as JSON, of the tune and test prompts. A drafter that had seen
    their answers would look better than it is, so rows that hold one of them are left out.
    """
    try:
        responses = read_prompts(path, fields={"prompt": field})
    except InputError as error:
        raise InputError(f"responses.path, with responses.field={field}: {error}") from error
    try:
        asked = {row.id: normalised_text(row.messages) for row in read_prompts(path)}
    except InputError:  # A log of responses alone.
        asked = {}
    barred = {normalised_text(json.loads(messages)) for messages in held_out}
    kept = [row.messages[-1]["content"] for row in responses if asked.get(row.id) not in barred]
    return kept, len(responses) - len(kept)
