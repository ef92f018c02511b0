"""A broken or ambiguous file is refused with its name, the line and the cause."""

import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from draftgate.errors import ConfigError, InputError
from draftgate.workloads import read, source
from draftgate.workloads.read import read_prompts

GOOD = '{"id": "x", "prompt": "Fine."}\n'


def refusal(path, content, **fields):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(InputError) as caught:
        read_prompts(path, fields=fields)
    assert str(path) in str(caught.value)
    return str(caught.value).replace(str(path), "")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"prompt": "Half a', "cut short"),
        ("// a comment", "cannot start with '/'"),
        ("17", "expected a JSON object"),
        ('{"id": "x", "prompt": "Other."}', "'x' is also on line 1"),
        ('{"at": 3, "size": 9}', "'at', 'size'. Pick one with +workload.fields.prompt="),
        ('{"id": "y", "prompt": " "}', "'prompt' is empty"),
        ('{"prompt": "a", "prompt": "b"}', "occurs twice"),
        ('{"prompt": "a", "Prompt": "b"}', "two fields are named"),
        ('{"prompt": "a", "turns": ["b"]}', "both 'turns' and 'prompt'"),
        ('{"prompt": [5, 6]}', "token ids"),
        ("""{"turns": "['a', 'b']"}""", "as Python prints it"),
        ("""{"prompt": "[{'role': 'user', 'content': 'a'}]"}""", "as Python prints it"),
        ('{"prompt": ["a", "b"]}', "holds 2 texts"),
        ('{"prompt": {"a": "b"}}', "must be text"),
        ('{"prompt": "a", "category": ["b"]}', "'category' must be text"),
        ('{"prompt": "\\ud83d"}', "not valid Unicode"),
        ('{"messages": [{"role": "system", "content": "a"}]}', "only from 'system'"),
        ('{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}', "'image_url'"),
        pytest.param('{"a": ' + "[" * 64 + "]" * 64 + "}", "nested deeper", id="deep"),
        pytest.param('{"a": ' + "[" * 100_000, "nested deeper", id="deeper-than-the-stack"),
    ],
)
def test_a_bad_json_line_is_named_with_its_cause(tmp_path, line, cause):
    message = refusal(tmp_path / "p.jsonl", f"{GOOD}\n{line}\n")
    assert message.startswith(", line 3: ")
    assert cause in message


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("p.json", f"[\n{GOOD}", "line 2: the JSON array is cut short"),
        ("p.json", f"[{GOOD}]\n{GOOD}", "line 3: more text follows"),
        ("p.csv", 'id,prompt\n1,"a\nb"\n2,Well, no\n', "line 4: the row has 3 cells"),
        ("p.csv", "prompt,id\nbroken\nline,1\n", "line 2: the row has 1 cells"),
        ("p.csv", 'id,prompt\n1,a\n2,"open\n3,c\n', "line 3: a quote is unclosed"),
        ("p.csv", "prompt,id,prompt\na,1,b\n", "line 1: two columns are named 'prompt'"),
        ("p.csv", "Title\nkind;body\nconversation;Hi\nx;y\n", "line 2: no prompt text"),
        ("p.txt", "Привет".encode("cp866") + b"\x81", "name its encoding with workload.encoding"),
        ("p.txt", "A line of text\n\0\0", "line 2: a NUL byte"),
        ("p.xlsx", b"PK\x03\x04rest", "Save the prompts as CSV"),
        ("p.jsonl.gz", gzip.compress(GOOD.encode(), mtime=0)[:-9], "packed data is damaged"),
        ("p.parquet", b"PAR1\0\0", "Parquet data is damaged"),
        ("p.jsonl", "\n", "holds no prompts"),
        ("p.csv", "id,prompt\n", "holds no prompts"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, content, expected):
    assert expected in refusal(tmp_path / name, content)


@pytest.mark.parametrize("name", ["absent.jsonl", ".", "*.jsonl"])
def test_a_path_that_is_no_file_is_refused(tmp_path, name):
    with pytest.raises(InputError, match=r"cannot be read|stands for no file"):
        read_prompts(tmp_path / name)


@pytest.mark.parametrize("role", ["prompt", "id", "category", "document"])
def test_a_chosen_field_must_exist(tmp_path, role):
    message = refusal(tmp_path / "p.jsonl", GOOD, **{role: "typo"})
    assert "under 'typo'" in message
    assert "The fields are 'id', 'prompt'" in message


def test_an_unknown_fields_key_is_a_config_error(tmp_path):
    with pytest.raises(ConfigError, match=r"workload\.fields\.text is unknown"):
        read_prompts(tmp_path / "p.jsonl", fields={"text": "q"})


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_file_limit_counts_unpacked_bytes(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(source, "MAX_HELD_BYTES", 1000)
    assert "limit of 1,000 bytes" in refusal(tmp_path / "p.txt", pack(b"a" * 1001))


def test_the_file_limit_counts_each_repeat_in_parquet(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MAX_HELD_BYTES", 10_000)
    pq.write_table(pa.table({"prompt": ["a" * 200] * 100}), tmp_path / "p.parquet")
    with pytest.raises(InputError, match="limit of 10,000 bytes"):
        read_prompts(tmp_path / "p.parquet")


@pytest.mark.parametrize(
    ("name", "form"),
    [("p.jsonl", '\n{"other": "%s"}'), ("p.csv", "prompt\n%s"), ("p.txt", "\n%s")],
)
def test_an_oversized_record_is_refused(tmp_path, name, form):
    message = refusal(tmp_path / name, form % ("a" * (source.MAX_RECORD_CHARS + 1)))
    assert "line 2: the record is longer than the limit" in message


def test_an_oversized_record_is_refused_among_small_ones_in_parquet(tmp_path):
    texts = ["a", "b" * (source.MAX_RECORD_CHARS + 1), "c"]
    pq.write_table(pa.table({"prompt": texts}), tmp_path / "p.parquet")
    with pytest.raises(InputError, match="row 2: the record is longer than the limit"):
        read_prompts(tmp_path / "p.parquet")


def test_too_many_records_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(read, "MAX_HELD_RECORDS", 2)
    assert "line 3: more than the limit of 2" in refusal(tmp_path / "p.txt", "a\nb\nc\n")
