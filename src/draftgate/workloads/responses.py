"""A user's response logs, as text for the n-gram drafters."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from draftgate.errors import InputError
from draftgate.workloads.duplicates import duplicate_pairs
from draftgate.workloads.entries import Items
from draftgate.workloads.fields import Fields
from draftgate.workloads.gateways.known import MARKS
from draftgate.workloads.read import read_log
from draftgate.workloads.records import Prompt
from draftgate.workloads.source import MAX_HELD_BYTES


def read_responses(
    path: Path,
    field: str,
    held_out: Sequence[Prompt],
    fields: Mapping[str, str],
    encoding: str | None = None,
) -> tuple[list[str], int | None]:
    """The responses in column `field`, and how many were left out.

    A drafter that had seen answers about the `held_out` prompts would look better than it is, so
    rows whose prompt shares a document or most of a text with one are left out, and so are those
    with no prompt to check. The count is None if none of the log's prompts can be read, by the
    workload's `fields` or the usual names.
    """
    answers = logged_answers(path, field, encoding, "responses.path, with responses.field")
    texts = list(answers.values())
    for names in (fields, {}):
        try:
            asked = read_log(path, fields=names, encoding=encoding)
        except InputError:
            continue
        own = zip(asked.prompts, repeats(asked.prompts, held_out), strict=True)
        barred = {prompt.number: repeated for prompt, repeated in own}
        kept = [text for place, text in answers.items() if not barred.get(place, True)]
        return kept, len(texts) - len(kept)
    return texts, None


def logged_answers(path: Path, field: str, encoding: str | None, setting: str) -> dict[int, str]:
    """The text under `field`, or the answer that ends a conversation there, by its record's place.

    `setting` names the field in an error.
    """
    try:
        first = next(iter(Items(path, Fields(None, MARKS), encoding, MAX_HELD_BYTES)), None)
    except InputError:
        first = None  # It may yet have that field.
    is_known = bool(first and first.source)  # Then its answers are known, whatever is named.
    try:
        log = read_log(path, fields={} if is_known else {"prompt": field}, encoding=encoding)
    except InputError as error:
        raise InputError(f"{setting}={field}: {error}") from error
    answers = {
        one.number: one.messages[-1]["content"] if one.is_text and not is_known else one.answer
        for one in log.prompts
        if one.answer or (one.is_text and not is_known)
    }
    if not answers:
        raise InputError(f"{setting}={field}: no conversation in {path} ends with an answer")
    return answers


def repeats(asked: Sequence[Prompt], held_out: Sequence[Prompt]) -> list[bool]:
    """For each, whether it shares a document or most of a text with one that is held out."""
    text_of, pairs = duplicate_pairs([*held_out, *asked])
    texts, documents = set(text_of[: len(held_out)].tolist()), {one.document for one in held_out}
    texts |= {text for pair in pairs.tolist() if texts & set(pair) for text in pair}
    own = zip(asked, text_of[len(held_out) :].tolist(), strict=True)
    return [text in texts or prompt.document in documents for prompt, text in own]
