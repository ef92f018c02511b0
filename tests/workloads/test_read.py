"""Each format, and each way of saving it, gives the same prompts."""

import csv
import gzip
import io
import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from draftgate.workloads.read import read_prompts

ROWS = [
    ("0042", "recipe", "Halve it: 200 g crème fraîche; 2 eggs, beaten"),
    ("NA", "code", 'Explain:\n\tprint("a|b")'),
    ("1.50", "recipe", "null"),
]


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def table(separator=",", header=("id", "category", "prompt"), rows=ROWS):
    out = io.StringIO()
    csv.writer(out, delimiter=separator, lineterminator="\n").writerows([header, *rows])
    return out.getvalue()


def parquet(records):
    out = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records), out)
    return out.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(name, content, **fields):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_prompts(tmp_path / name, fields=fields)

    return read


def seen(prompts):
    return [(prompt.id, prompt.category, prompt.messages) for prompt in prompts]


EXPECTED = [(name, category, [user(text)]) for name, category, text in ROWS]
OURS = [{"id": name, "category": category, "prompt": text} for name, category, text in ROWS]
SHAPES = {
    "ours": lambda i, t: {"id": i, "prompt": t},
    "spec_bench": lambda i, t: {"question_id": i, "turns": [t, "Again."], "reference": ["r"]},
    "messages": lambda i, t: {"id": i, "messages": [user(t), assistant("Done.")]},
    "sharegpt": lambda i, t: {
        "id": i,
        "conversations": [{"from": "human", "value": t}, {"from": "gpt", "value": "Done."}],
    },
    "batch": lambda i, t: {
        "custom_id": i,
        "body": {"model": "m", "messages": [user([{"type": "text", "text": t}])]},
    },
    "batch_completion": lambda i, t: {"custom_id": i, "body": {"prompt": t}},
    "alpaca": lambda i, t: {"id": i, "instruction": t, "input": "", "output": "Done."},
    "prompt_and_messages": lambda i, t: {"id": i, "prompt": t, "messages": [user(t)]},
}
CONTAINERS = {"p.jsonl": jsonl, "p.json": lambda r: json.dumps(r, indent=2), "p.parquet": parquet}


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("shape", SHAPES)
def test_every_record_shape_reads_alike_in_every_container(read, shape, name):
    records = [SHAPES[shape](i, text) | {"category": category} for i, category, text in ROWS]
    assert seen(read(name, CONTAINERS[name](records))) == EXPECTED


TEXTS = {
    "p.jsonl": jsonl(OURS),
    "p.csv": table(),
    "semicolon.csv": table(";"),
    "pipe.csv": table("|"),
    "p.tsv": table("\t"),
    "excel.txt": table("\t"),
    "no_suffix": jsonl(OURS),
}
SAVED = {
    "utf-8-sig": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-unmarked": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "windows": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "carriage-returns": lambda text: text.replace("\n", "\r"),
    "blank-lines": lambda text: f"\n \n{text}\n\n",
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.filterwarnings("ignore:.*read as Windows-1252")
@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", TEXTS)
def test_the_way_a_file_was_saved_changes_nothing(read, name, saved):
    stored = name + ".gz" if saved == "gzip" else name
    assert seen(read(stored, SAVED[saved](TEXTS[name]))) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        table(header=(" ID", "CATEGORY ", "Prompt")),
        "Prompt\nExported on Monday, at noon, by a script\n\n" + table() + ",,\n",
        "sep=;\n" + table(";"),
        table(rows=ROWS[:1]) + "\ufeff" + table(rows=ROWS[1:]),
        table(header=("", "id", "category", "prompt", ""), rows=[(7, *r, "") for r in ROWS]),
    ],
    ids=["header-case", "titles", "sep-line", "joined-files", "unnamed-columns"],
)
def test_spreadsheet_clutter_is_passed_over(read, text):
    assert seen(read("p.csv", text)) == EXPECTED


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.lists(st.text('ab é,;|\t"\n\u2028\x0c{[').filter(str.strip), min_size=1, max_size=4),
    st.sampled_from(",;\t|"),
)
def test_any_text_survives_a_table(tmp_path_factory, texts, separator):
    path = tmp_path_factory.mktemp("table") / "p.csv"
    path.write_bytes(table(separator, ("id", "prompt"), enumerate(texts)).encode())
    assert [prompt.messages for prompt in read_prompts(path)] == [[user(text)] for text in texts]


def test_a_comma_is_text_in_a_table_of_one_column(read):
    prompts = read("p.csv", 'prompt\nWell, why?\n"Two\nlines"\n')
    assert [prompt.messages for prompt in prompts] == [[user("Well, why?")], [user("Two\nlines")]]


def test_plain_text_is_one_prompt_a_line(read):
    lines = ["[Draft] Rate this, please", "prompt", "One\u2028line"]
    assert seen(read("p.txt", "\n\n".join(lines))) == [
        (f"prompt-{number}", None, [user(line)]) for number, line in enumerate(lines, 1)
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("export.txt", "prompt,answer\nWhat?,That\nWho?,She\n"),
        ("export.tab", "Title\nprompt\tanswer\nWhat?\tThat\nWho?\tShe\n"),
        ("joined.csv", "prompt\nWhat?\nprompt\nWho?\n"),
        ("joined.csv", "id,prompt\n1,What?\nID,Prompt\n2,Who?\n"),
    ],
)
def test_a_header_is_never_a_prompt(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    found = [prompt.messages for prompt in read_prompts(tmp_path / name)]
    assert found == [[user("What?")], [user("Who?")]]


def test_a_column_of_any_name_can_hold_a_conversation(tmp_path):
    chat = json.dumps([user("Hello"), assistant("Hi")])
    (path := tmp_path / "log.csv").write_text(table(header=("id", "chat"), rows=[("1", chat)]))
    (prompt,) = read_prompts(path, fields={"prompt": "chat"})
    assert prompt.messages == [user("Hello")]


@pytest.mark.parametrize(
    "lines",
    [
        ["Hello", "Be quick, prompt, and polite", "Red, green, or blue?"],
        ["Hello", '[{"value": 3}]', "[{'role': 'admin'}]"],
        ["Hello", '[{"role": "user", "content": "a"}] Is this valid?'],
    ],
)
def test_text_that_only_resembles_a_table_or_a_conversation_stays_text(read, lines):
    found = [prompt.messages for prompt in read("p.txt", "\n".join(lines))]
    assert found == [[user(line)] for line in lines]


def test_json_numbers_keep_their_spelling(read):
    prompts = read("p.jsonl", '{"id": 1.10, "category": NaN, "prompt": 1e3}\n{"id":0,"prompt":"a"}')
    assert seen(prompts) == [("1.10", None, [user("1e3")]), ("0", None, [user("a")])]
    assert type(prompts[0].id) is str


def test_history_and_system_prompt_stay_and_the_last_answer_goes(read):
    history = [user("Hi"), assistant("Hello"), user("Bye")]
    record = {"system": "Be brief.", "messages": [*history, assistant("Farewell")]}
    (prompt,) = read("p.jsonl", jsonl([record]))
    assert prompt.messages == [{"role": "system", "content": "Be brief."}, *history]


def test_alpaca_input_follows_its_instruction(read):
    (prompt,) = read("p.json", json.dumps([{"instruction": "Sort.", "input": "3 1 2"}]))
    assert prompt.messages == [user("Sort.\n\n3 1 2")]


def test_a_cell_can_hold_messages_as_json(read):
    (prompt,) = read("p.csv", table(header=("id", "messages"), rows=[(1, json.dumps([user("a")]))]))
    assert prompt.messages == [user("a")]


def test_fields_pick_other_columns(read):
    text = table(header=("No", "Topic", "Question", "prompt"), rows=[(*r, "no") for r in ROWS])
    prompts = read("p.csv", text, prompt="question", id="no", category="topic", document="Topic")
    assert seen(prompts) == EXPECTED
    assert [prompt.document for prompt in prompts] == ["recipe", "code", "recipe"]


def test_a_dotted_field_reaches_into_an_object(read):
    (prompt,) = read("p.jsonl", jsonl([{"request": {"q": "Why?"}}]), prompt="request.q")
    assert prompt.messages == [user("Why?")]


def test_repeated_texts_share_a_document(read):
    first, again, other = read("p.txt", "Name a bird.\n name a  BIRD.\nName a fish.\n")
    assert first.document == again.document != other.document


def test_importing_the_reader_loads_no_heavy_library():
    code = "import sys, draftgate.workloads.read; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert not {b"torch", b"transformers", b"pandas", b"pyarrow"} & set(loaded.split())
