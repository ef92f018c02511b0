"""Teacher prompts. Prompt i depends on the material, the seed and i alone."""

import ast
import functools
import hashlib
import json
import random
import re
import sysconfig
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from draftgate.errors import ConfigError, InputError
from draftgate.workloads.duplicates import duplicate_pairs
from draftgate.workloads.read import read_prompts
from draftgate.workloads.records import Prompt, derived_document

OPEN, ANY_TEXT = "open", "any text"
# The tasks for each of the shipped strata that quote a text, and where that text is from.
_FAMILIES = {
    "copy": {"extraction"},
    "edit": {"editing"},
    "continue": {"continuing", "summarising", "code"},
}
_SOURCES = {"document": 0.5, "docstring": 0.25, "function": 0.25}
_PASSAGE_WORDS = 30, 80
_QUOTED_CHARACTERS = range(150, 450)
_COMPARED_AT_ONCE = 50  # Among many more, a much-quoted document would pass for a template.


class Builder:
    """From the tasks in `folder`, the train `documents` (id: text) and the standard library."""

    def __init__(self, folder: Path, documents: Mapping[str, str], seed: int) -> None:
        self._tasks, self._documents, self._seed = _read_tasks(folder), documents, seed

    def prompt(self, index: int, kind: str, sources: Mapping[str, float] = _SOURCES) -> Prompt:
        """`kind` is OPEN, ANY_TEXT, or a stratum of the shipped workload."""
        rng, tasks = random.Random(f"{self._seed}:{index}"), self._tasks
        table, text, document = tasks["open_tasks"], "", ""
        if kind != OPEN:
            own = [name for name in sources if self._documents or name != "document"]
            (source,) = rng.choices(own, [sources[name] for name in own])
            table = tasks["text_tasks"] | (tasks["code_tasks"] if source == "function" else {})
            table = {name: table[name] for name in table if name in _FAMILIES.get(kind, table)}
            if source == "document":
                document = rng.choice(sorted(self._documents))
                text = _passage(self._documents[document], rng)
            while source != "document" and not text:
                module = rng.choice(tasks["modules"])
                text, document = rng.choice(_quotable(module, source) or [""]), f"python/{module}"
        category, task = rng.choice([(name, task) for name in table for task in table[name]])
        slots = tasks["slots"] | {"text": [text]}
        content = re.sub(r"\{(\w+)\}", lambda slot: rng.choice(slots[slot[1]]), task)
        messages = [{"role": "user", "content": content}]
        return Prompt(
            f"teacher-{index}", category, messages, document or derived_document(messages)
        )


def document_prompts(
    folder: Path, documents: Mapping[str, str], indices: range, *, seed: int
) -> list[Prompt]:
    """The text tasks in `folder`, over passages of `documents` and nothing else."""
    if not documents:
        raise InputError("there are no documents to build teacher prompts from")
    builder = Builder(folder, documents, seed)
    return [builder.prompt(index, ANY_TEXT, {"document": 1.0}) for index in indices]


def listed_prompts(prompts: Sequence[Prompt], indices: range, *, seed: int) -> list[Prompt]:
    """A user's own prompts, in a seeded order."""
    if indices and indices[-1] >= len(prompts):
        raise ConfigError(
            f"{indices[-1] + 1} teacher prompts are needed and the file has {len(prompts)}; "
            "add prompts, or ask for fewer"
        )
    order = sorted(prompts, key=lambda p: hashlib.sha256(f"{seed}:{p.id}".encode()).digest())
    return [order[index] for index in indices]


def read_documents(path: Path) -> dict[str, str]:
    """Id: text, from a file in any format of `read_prompts` whose records have a `text`."""
    return {p.id: p.messages[-1]["content"] for p in read_prompts(path, fields={"prompt": "text"})}


def refuse_held_out(prompts: Sequence[Prompt], held_out: Sequence[Prompt]) -> None:
    """Raise InputError if a prompt shares a document, its text or most of it with `held_out`."""
    for prompt, twin in held_out_twins(prompts, held_out):
        raise InputError(
            f"teacher prompt {prompt.id!r} repeats the held-out prompt {twin.id!r}, exactly or "
            "nearly; remove it from the teacher's material"
        )


def held_out_twins(
    prompts: Sequence[Prompt], held_out: Sequence[Prompt]
) -> Iterator[tuple[Prompt, Prompt]]:
    documents, count = {prompt.document: prompt for prompt in held_out}, len(held_out)
    for start in range(0, len(prompts), _COMPARED_AT_ONCE):
        group = prompts[start : start + _COMPARED_AT_ONCE]
        # Each in a stratum of its own, since what most of a stratum shares counts as a template.
        apart = [replace(prompt, category=f"teacher {prompt.id}") for prompt in group]
        text_of, pairs = duplicate_pairs([*held_out, *apart])
        same = dict(zip(text_of[:count].tolist(), held_out, strict=True))
        links = [*pairs.tolist(), *pairs[:, ::-1].tolist()]
        twins = {text: same[other] for text, other in links if other in same} | same
        for prompt, text in zip(group, text_of[count:].tolist(), strict=True):
            if twin := documents.get(prompt.document) or twins.get(text):
                yield prompt, twin


def _read_tasks(folder: Path) -> Any:
    try:
        return json.loads((folder / "tasks.json").read_text("utf-8"))
    except (OSError, ValueError) as error:
        raise InputError(f"the teacher tasks in {folder} cannot be read: {error}") from error


def _passage(text: str, rng: random.Random) -> str:
    """A run of words with their spacing, from the start of a line or a sentence."""
    words, length = re.findall(r"\S+\s*", text), rng.randint(*_PASSAGE_WORDS)
    last = len(words) - _PASSAGE_WORDS[0]
    starts = [at + 1 for at in range(last) if re.search(r"\n|[.!?] ", words[at])]
    start = rng.choice([0, *starts])
    return "".join(words[start : start + length]).strip()


@functools.cache
def _quotable(module: str, kind: str) -> list[str]:
    path = Path(sysconfig.get_path("stdlib"), f"{module}.py")
    if not path.is_file():
        raise InputError(f"teacher prompts quote {path}, which this Python lacks")
    source = path.read_text("utf-8")
    lines = source.split("\n")
    functions = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)]
    if kind == "docstring":
        texts = [ast.get_docstring(node) or "" for node in functions]
    else:
        texts = [textwrap.dedent("\n".join(lines[f.lineno - 1 : f.end_lineno])) for f in functions]
    return [text for text in texts if len(text) in _QUOTED_CHARACTERS]
