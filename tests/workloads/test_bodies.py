"""What a server would be sent for each shape of record."""

import csv
import json

import pandas as pd
import pytest
from support.requests import TOOLS, assistant, user, write_log

from draftgate.workloads.bodies import completed
from draftgate.workloads.read import read_log
from draftgate.workloads.requests import Route

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
FORMAT = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "object"}}}
BODIES = {
    "settings": (
        Route.CHAT,
        {"model": "m", "messages": [{"role": "developer", "content": "Be brief."}, user("Why?")]}
        | {"max_completion_tokens": 90, "temperature": 0.5, "response_format": FORMAT, "n": 2}
        | {"tools": TOOLS, "parallel_tool_calls": False, "top_n_sigma": 1.5, "novel": {"a": [1]}},
    ),
    "image": (Route.CHAT, {"messages": [user([IMAGE, {"type": "text", "text": "What?"}])]}),
    "begun": (
        Route.CHAT,
        {"messages": [user("Count."), assistant("One,")], "continue_final_message": True},
    ),
    "completion": (Route.COMPLETIONS, {"model": "m", "prompt": "def f(", "suffix": "12"}),
    "responses": (
        Route.RESPONSES,
        {"model": "m", "input": [user("Why?")], "temperature": 0, "max_output_tokens": 50},
    ),
    "messages": (
        Route.MESSAGES,
        {"model": "m", "system": "Be brief.", "messages": [user("Why?")], "max_tokens": 9}
        | {"tools": [{"name": "find", "input_schema": {"type": "object"}}]},
    ),
}


def sent(path):
    return [(one.route, one.body) for one in map(completed, read_log(path, bodies=True).prompts)]


def as_table(path, records):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(
            file, [*{name: 0 for one in records for name in one}], delimiter=";"
        )
        writer.writeheader()
        for record in records:
            writer.writerow(
                {k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in record.items()}
            )
    return path


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.parametrize("form", ["wrapped", "flat", "table"])
def test_a_request_is_the_same_however_its_log_holds_it(tmp_path, name, form):
    route, body = BODIES[name]
    around = {"id": "r1", "category": "c", "timestamp": 5, "latency_ms": 70, "api_key": "sk-1"}
    around["prompt"] = ""  # A column that other rows use.
    record = around | ({"request": body | {"stream": False}} if form == "wrapped" else body)
    write = as_table if form == "table" else write_log
    assert sent(write(tmp_path / f"log.{'csv' if form == 'table' else 'jsonl'}", [record])) == [
        (route, body)
    ]


def test_a_data_sets_answer_and_columns_are_neither_sent_nor_taken_for_settings(tmp_path):
    rows = [{"prompt": "Two and two?", "reasoning": "Count.", "n": 17, "answer": "4", "seed": 3}]
    path = write_log(tmp_path / "set.jsonl", rows)
    assert sent(path) == [(Route.CHAT, {"messages": [user("Two and two?")]})]
    assert not read_log(path).unhonoured


def test_a_cell_that_is_no_number_is_counted_and_not_sent(tmp_path):
    row = {"model": "m", "prompt": "Why?", "temperature": "n/a", "frequency_penalty": "#DIV/0!"}
    path = as_table(tmp_path / "log.csv", [row])
    assert sent(path) == [(Route.CHAT, {"model": "m", "messages": [user("Why?")]})]
    assert read_log(path, bodies=True).ignored == {"temperature": 1, "frequency_penalty": 1}


def test_the_nulls_of_parquet_are_not_sent(tmp_path):
    turns = [user("Why?") | {"name": "a"}, assistant("So."), user("And?"), assistant("Thus.")]
    pd.DataFrame({"messages": [turns], "top_k": [40.0], "min_p": [None]}).to_parquet(
        tmp_path / "l.parquet"
    )
    assert sent(tmp_path / "l.parquet") == [(Route.CHAT, {"messages": turns[:3], "top_k": 40})]


def test_two_images_with_one_question_are_two_documents(tmp_path):
    other = {"type": "image_url", "image_url": {"url": "data:image/png;base64,BBBB"}}
    rows = [
        {"messages": [user([one, {"type": "text", "text": "What?"}])]} for one in (IMAGE, other)
    ]
    prompts = read_log(write_log(tmp_path / "l.jsonl", rows), bodies=True).prompts
    assert len({prompt.document for prompt in prompts}) == 2


def test_our_engine_counts_what_it_cannot_honour_and_not_what_asks_for_nothing(tmp_path):
    asked = [{"response_format": FORMAT}, {"frequency_penalty": 0, "n": 1, "tool_choice": "auto"}]
    asked += [{"response_format": FORMAT, "min_p": 0.1}, {"seed": 4, "logprobs": True}]
    rows = [{"messages": [user(f"No. {at}?")], **own} for at, own in enumerate(asked)]
    assert read_log(write_log(tmp_path / "l.jsonl", rows)).unhonoured == {
        "a JSON schema": 1,
        "a JSON schema and min_p": 1,
    }
