"""The workload shipped in data/ keeps the promises of its README."""

import json
import re
from collections import Counter
from itertools import combinations
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from draftgate.workloads.read import read_log

DATA = Path(__file__).parents[1] / "data"
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
STRATA = ("copy", "edit", "continue")
MAX_OVERLAP = 0.1


def read_rows(name):
    with (DATA / name).open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def five_grams(text):
    words = re.findall(r"\w+", text.lower())
    return {tuple(words[start : start + 5]) for start in range(len(words) - 4)}


def overlap(first, second):
    # Relative to the smaller set, so that an excerpt of a longer text counts as a duplicate.
    return len(first & second) / min(len(first), len(second))


@pytest.fixture(scope="module")
def documents():
    return read_rows("documents.jsonl")


@pytest.fixture(scope="module")
def prompts():
    return read_rows("prompts.jsonl")


def test_rows_have_the_documented_fields(documents, prompts):
    assert {frozenset(row) for row in documents} == {frozenset({"id", "kind", "text"})}
    assert {frozenset(row) for row in prompts} == {
        frozenset({"id", "document", "category", "prompt"})
    }
    assert {row["kind"] for row in documents} == {"prose", "code", "table", "log"}


def test_there_are_at_least_128_documents(documents):
    assert len(documents) >= 128


def test_ids_are_unique(documents, prompts):
    counts = Counter(row["id"] for row in documents + prompts)
    assert [name for name, count in counts.items() if count > 1] == []


def test_every_document_has_one_prompt_in_each_stratum(documents, prompts):
    expected = [
        (f"{row['id']}/{stratum}", row["id"], stratum) for row in documents for stratum in STRATA
    ]
    found = [(row["id"], row["document"], row["category"]) for row in prompts]
    assert sorted(found) == sorted(expected)


def test_every_prompt_holds_the_placeholder_once(prompts):
    assert [row["id"] for row in prompts if row["prompt"].count("{document}") != 1] == []


def test_no_instruction_is_used_twice(prompts):
    counts = Counter(row["prompt"].replace("{document}", "").strip() for row in prompts)
    assert [instruction for instruction, count in counts.items() if count > 1] == []


def test_no_two_documents_are_near_duplicates(documents):
    grams = {row["id"]: five_grams(row["text"]) for row in documents}
    close = [(a, b) for a, b in combinations(grams, 2) if overlap(grams[a], grams[b]) > MAX_OVERLAP]
    assert close == []


def test_a_lightly_edited_excerpt_counts_as_a_near_duplicate(documents):
    text = documents[0]["text"]
    excerpt = text[: len(text) // 2].replace(" the ", " that ", 3)
    assert overlap(five_grams(text), five_grams(excerpt)) > MAX_OVERLAP


def test_open_prompts_are_many_short_and_of_four_kinds():
    rows = read_rows("open.jsonl")
    assert len({row["id"] for row in rows}) == len({row["prompt"] for row in rows}) >= 130
    assert {row["kind"] for row in rows} == {"question", "reasoning", "code", "writing"}
    assert max(len(row["prompt"].split()) for row in rows) < 40


def test_no_open_prompt_fits_a_teacher_task():
    tasks = json.loads((DATA / "teacher" / "tasks.json").read_text())["open_tasks"]
    forms = [re.sub(r"\\{\w+\\}", ".+", re.escape(task)) for own in tasks.values() for task in own]
    fits = re.compile("|".join(forms)).fullmatch
    assert fits("Write a poem about jazz.")
    assert [row["id"] for row in read_rows("open.jsonl") if fits(row["prompt"])] == []


def test_the_agents_log_is_read_whole_with_its_tools_schemas_and_times():
    log = read_log(DATA / "logs" / "agent.jsonl", unreadable="refuse", bodies=True)
    kinds = Counter(prompt.stratum for prompt in log.prompts)
    assert kinds == {"call": 64, "answer": 64, "triage": 48, "edit": 31}
    assert len({prompt.document for prompt in log.prompts}) == 64 + 48 + 31
    bodies = {prompt.stratum: prompt.logged.body for prompt in log.prompts}
    assert (len(bodies["answer"]["tools"]), "response_format" in bodies["triage"]) == (5, True)
    times = [row["timestamp"] for row in read_rows("logs/agent.jsonl")]
    assert times == sorted(times)


def test_documents_are_150_to_400_tokens_long(documents):
    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER, revision=REVISION)
    lengths = {
        row["id"]: len(tokenizer.encode(row["text"], add_special_tokens=False)) for row in documents
    }
    assert {name: length for name, length in lengths.items() if not 150 <= length <= 400} == {}
