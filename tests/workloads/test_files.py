"""Logs as they lie on a disk: in folders, packed, and larger than one piece."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.requests import user, write_log
from xopen import xopen

from draftgate.errors import InputError
from draftgate.evidence.public import public_line
from draftgate.workloads import files, source
from draftgate.workloads.read import read_log, read_prompts


def texts(path):
    return [one.messages[-1]["content"] for one in read_prompts(path)]


def pack(path, text, how):
    path.parent.mkdir(parents=True, exist_ok=True)
    with xopen(path, "w", format=how, threads=0) as file:
        file.write(text)


@pytest.fixture
def folder(tmp_path):
    write_log(tmp_path / "calls.jsonl", [{"prompt": "a"}, {"prompt": ""}, {"messages": []}])
    pack(tmp_path / "calls.jsonl.1.gz", '{"prompt": "b"}\n', "gz")
    pack(tmp_path / "day=2" / "calls.csv.7.zst", "prompt\nc\n", "zst")
    for name in ("README.txt", ".calls.jsonl.swp", "_SUCCESS"):
        (tmp_path / name).write_text("No prompt.\n")
    (tmp_path / "calls.jsonl.0").touch()
    (tmp_path / "latest").symlink_to("calls.jsonl")
    return tmp_path


@pytest.mark.parametrize(("tail", "found"), [("", "abc"), ("calls.*", "ab"), ("**/calls*", "abc")])
def test_a_folder_or_a_pattern_gives_each_files_requests_once(folder, tail, found):
    log = read_log(folder / tail)
    assert [one.messages for one in log.prompts] == [[user(text)] for text in found]
    assert log.first_skipped == {"no prompt text": "line 2 of file 1"}


def test_a_note_among_the_logs_is_no_file_of_prompts(folder):
    (folder / "notes").write_text("Rotated on Monday.\n")
    with pytest.raises(InputError, match="notes' is plain text"):
        read_log(folder)


@pytest.mark.parametrize("how", ["gz", "zst", "bz2", "xz"])
def test_a_packed_file_is_known_by_its_content(tmp_path, how):
    pack(path := tmp_path / "log", '{"prompt": "a"}\n' * 900, how)
    assert texts(path) == ["a"] * 900
    path.write_bytes(path.read_bytes()[:-6])
    with pytest.raises(InputError, match="damaged or cut short"):
        read_log(path)


def test_a_plain_file_with_a_packed_ones_name_is_read(tmp_path):
    assert texts(write_log(tmp_path / "log.jsonl.gz", [{"prompt": "a"}])) == ["a"]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\r\x1a\ufeff")))
def test_valid_utf_8_is_read_as_nothing_else(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    for whole in (
        text,
        f"âêîôû ÂÊÎÔÛ{text}",
        f"\u200b\u200bè{text}",
        f'<meta charset="cp1252">{text}',
    ):
        path.write_bytes(whole.encode())
        assert source.read_text(path) == whole


@pytest.mark.parametrize("size", [64, 68, 100])
@pytest.mark.parametrize("form", ["lines", "array", "wrapped", "csv"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_where_the_pieces_end_changes_nothing(tmp_path, monkeypatch, size, form, encoding):
    said = [f"{'ö€' * at}\n{at} true" for at in range(60)]
    records = [{"prompt": text, "top_p": 0.125, "stream": False} for text in said]
    text = {
        "lines": "\n".join(json.dumps(one, ensure_ascii=False) for one in records),
        "array": json.dumps(records),
        "wrapped": json.dumps({"data": records}, indent=2),
        "csv": "prompt,top_p\n" + "".join(f'"{text}",0.125\n' for text in said),
    }[form]
    (path := tmp_path / "log").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    monkeypatch.setattr(source, "PIECE_BYTES", size)
    assert texts(path) == said
    assert {one.settings.top_p for one in read_prompts(path)} == {0.125}


def test_a_late_fault_is_given_its_own_line(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "PIECE_BYTES", 64)
    for end, cause in (
        (b'{"prompt" 1}', "the JSON is broken"),
        (b'"\xe9."', "the text is not utf-8"),
    ):
        (path := tmp_path / "log.jsonl").write_bytes(b'{"prompt": "a"}\n' * 50 + end)
        with pytest.raises(InputError, match=f"line 51: {cause}"):
            read_log(path)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        (
            "(APIServer pid=7) INFO 05-04 08:00:01 [loggers.py:9] Engine 000: idle",
            "--enable-log-requests",
        ),
        ("[2026-05-04 08:00:01 TP0] Decode batch. #running-req: 1", "--log-requests-format json"),
        ('[GIN] 2026/05/04 - 08:00:01 | 200 | 1s | POST "/api/chat"', "OLLAMA_DEBUG_LOG_REQUESTS"),
        ("0.01.220.310 I slot launch_slot_: id  0 | task 3 | processing task", "a gateway"),
        (
            '{"log":"INFO: started\\n","stream":"stdout","time":"2026-05-04T08:00:01Z"}',
            "as a line of JSON",
        ),
    ],
)
def test_a_console_log_is_refused_with_the_way_to_a_proper_one(tmp_path, line, advice):
    (path := tmp_path / "server.out").write_text(f"Loading...\n{line}\n{line}\n{line}\n")
    with pytest.raises(InputError, match=f"is the console log of .*{advice}"):
        read_prompts(path)
    path.write_text("".join(f"Why {at}?\n" for at in range(20)) + f"{line}\n")
    assert len(texts(path)) == 21


@pytest.mark.parametrize("cell", ["1,200", "1 200", "1\u202f200", "1.200", "1200.0"])
def test_a_budget_may_have_its_thousands_set_apart(tmp_path, cell):
    (path := tmp_path / "log.csv").write_text(f"prompt;max_tokens\nWhy?;{cell}\n")
    (prompt,) = read_log(path, bodies=True).prompts
    assert prompt.settings.max_tokens == prompt.logged.budget == 1200


def test_files_that_are_too_large_together_are_refused_unread(folder, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 60)
    with pytest.raises(InputError, match="limit of 60 bytes"):
        files.files_of(folder)


def test_endless_white_space_is_refused(tmp_path):
    pack(path := tmp_path / "log.gz", "a" + "\n" * (source.MAX_RECORD_CHARS + 9), "gz")
    with pytest.raises(InputError, match="longer than the limit"):
        read_log(path, sample=9)


@pytest.mark.parametrize("text", ['{"prompt": "a"', '{"prompt": "a", "Prompt": "b"}', "A note."])
def test_an_error_keeps_the_names_of_a_folders_files_private(folder, text):
    (folder / "zorbex.log").write_text(text)
    with pytest.raises(InputError, match="zorbex") as caught:
        read_log(folder)
    assert "zorbex" not in public_line(caught.value)
