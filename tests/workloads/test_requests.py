"""A logged request is read whole, and whatever is not read is counted."""

import json

import pytest
from support.requests import CALL, TOOLS, WITH_TOOL, assistant, user, write_log

from draftgate.errors import ConfigError, InputError
from draftgate.workloads.read import read_log, read_prompts
from draftgate.workloads.records import OwnSettings
from draftgate.workloads.responses import read_responses
from draftgate.workloads.strata import by_length

SYSTEM = {"role": "system", "content": "Be curt."}


@pytest.fixture
def log(tmp_path):
    return lambda *records, **options: read_log(write_log(tmp_path / "l.jsonl", records), **options)


@pytest.mark.parametrize(
    ("record", "messages"),
    [
        ({"messages": WITH_TOOL}, WITH_TOOL),
        ({"messages": [*WITH_TOOL, assistant("Two.")]}, WITH_TOOL),
        ({"messages": [*WITH_TOOL, assistant("Two."), user("Rye?")]}, None),
        ({"system_prompt": "Be curt.", "messages": [user("a")]}, [SYSTEM, user("a")]),
        ({"request": {"messages": [user("a")]}, "response": {"id": 1}}, [user("a")]),
        ({"request": json.dumps({"messages": [user("a")]})}, [user("a")]),
        ({"messages": [SYSTEM | {"content": ""}, user("a")]}, None),
        ({"turns": [{"content": "a"}]}, [user("a")]),
        ({"messages": [user("a"), SYSTEM, assistant("b")]}, [user("a"), SYSTEM]),
        (
            {"messages": [user("a"), {"role": "tool", "content": [{"sacks": 2}]}]},
            [user("a"), {"role": "tool", "content": '[{"sacks": 2}]'}],
        ),
        (
            {"instruction": "c", "history": [["a", "b"]], "system": "Be curt."},
            [SYSTEM, user("a"), assistant("b"), user("c")],
        ),
        (
            {"prompt": "c", "history": [user("a"), assistant("b")]},
            [user("a"), assistant("b"), user("c")],
        ),
    ],
)
def test_the_conversation_is_all_that_the_last_answer_replied_to(log, record, messages):
    (prompt,) = log(record).prompts
    assert prompt.messages == (messages or record["messages"])


def test_older_spellings_of_tools_become_the_current_one(log):
    turns = [("human", "a"), ("function_call", json.dumps(CALL["function"])), ("observation", "b")]
    sharegpt = {"conversations": [{"from": who, "value": text} for who, text in turns]}
    calls = [user("a"), assistant("") | {"function_call": CALL["function"]}]
    functions = {"messages": [*calls, {"role": "function", "content": "b"}]}
    one, other = log(
        sharegpt | {"tools": json.dumps(TOOLS)}, functions | {"functions": [TOOLS[0]["function"]]}
    ).prompts
    assert one.tools == other.tools == TOOLS
    assert one.messages == other.messages
    assert one.messages[1]["tool_calls"] == [{"type": "function", "function": CALL["function"]}]
    assert one.messages[2] == {"role": "tool", "content": "b"}


def test_equal_tools_are_held_once_and_keep_their_order(log):
    turned = [dict(reversed(TOOLS[0].items()))]
    first, again, other = log(
        *({"prompt": "a", "tools": t} for t in (TOOLS, TOOLS, turned))
    ).prompts
    assert first.tools is again.tools
    assert list(other.tools[0]) == ["function", "type"]


@pytest.mark.parametrize(
    ("record", "rendered"),
    [
        ({"url": "/v1/completions", "body": {"prompt": "a"}}, True),
        ({"body": {"prompt": "a"}}, True),
        ({"endpoint": "/completion", "prompt": "a"}, True),
        ({"request": {"url": "/completions?api-version=1", "prompt": "a"}}, True),
        ({"url": "/api/generate", "body": {"prompt": "a", "raw": True}}, True),
        ({"url": "/api/generate", "body": {"prompt": "a"}}, False),
        ({"url": "/v1/chat/completions", "body": {"messages": [user("a")]}}, False),
        ({"url": "https://example.org/page", "prompt": "a"}, False),
    ],
)
def test_a_request_for_a_completion_is_rendered_already(log, record, rendered):
    assert log(record).prompts[0].rendered == rendered


@pytest.mark.parametrize("chosen", [None, {"prompt": "prompts"}])
def test_a_list_inside_one_object_gives_its_prompts(tmp_path, chosen):
    (path := tmp_path / "p.json").write_text(json.dumps({"version": 2, "prompts": [*"abc"]}))
    assert [one.messages for one in read_prompts(path, fields=chosen)] == [[user(t)] for t in "abc"]


def test_what_stands_beside_a_list_holds_for_each_of_its_records(log):
    found = log({"id": 1, "system": "Be curt.", "max_tokens": 9, "v": 2, "prompts": [*"ab"]})
    assert [one.messages for one in found.prompts] == [[SYSTEM, user(text)] for text in "ab"]
    assert {one.settings for one in found.prompts} == {OwnSettings(max_tokens=9)}
    assert found.ignored == {"v": 2}


def test_one_records_tags_are_no_list_of_prompts(log):
    with pytest.raises(InputError, match=r"fields\.prompt=NAME"):
        log({"question": "Why?", "tags": ["a", "b"]})


def test_a_renamed_prompt_keeps_its_history(log):
    (prompt,) = log({"query": "c", "history": [["a", "b"]]}, fields={"prompt": "query"}).prompts
    assert prompt.messages == [user("a"), assistant("b"), user("c")]


def test_a_field_that_only_has_the_name_of_one_of_ours_is_ignored(log):
    found = log(
        {"prompt": "a", "history": ["created", "edited"], "tools": "[hammer, saw]"},
        {"prompt": "b", "history": [{"event": "created"}], "tools": "['search']"},
    )
    assert [one.messages for one in found.prompts] == [[user("a")], [user("b")]]
    assert found.ignored == {"history": 2, "tools": 2}


def test_an_extra_body_is_read_as_its_client_sends_it(log):
    extra = {"chat_template_kwargs": {"x": 1}, "top_k": 5, "repetition_penalty": 1.1}
    found = log(
        {"prompt": "a", "extra_body": extra}, {"body": {"prompt": "b", "extra_body": extra}}
    )
    assert [(one.template_arguments, one.settings.top_k) for one in found.prompts] == 2 * [
        ({"x": 1}, 5)
    ]
    assert found.ignored == {"repetition_penalty": 2}


def test_own_settings_are_kept_and_all_else_is_counted(log):
    asked = {"max_completion_tokens": 9, "temperature": "0,5", "top_p": 0.9, "top_k": -1}
    found = log(
        {"body": {"messages": [user("a")], "stop": "\n", "seed": 1, **asked}, "method": "POST"},
        {"prompt": "b", "temperature": 21.5, "max_tokens": -1, "seed": 2, "stop": ["x", "y"]},
    )
    assert [one.settings for one in found.prompts] == [
        OwnSettings(max_tokens=9, temperature=0.5, top_k=0, top_p=0.9, stop=("\n",)),
        OwnSettings(stop=("x", "y")),
    ]
    assert found.ignored == {"seed": 2, "method": 1, "temperature": 1, "max_tokens": 1}


def test_timestamps_are_read_or_else_counted_as_ignored(log):
    times = ["2026-03-01T10:00:00Z", "2026-03-01T10:00:02.5Z"]
    first, second = log(*({"prompt": "a", "timestamp": one} for one in times)).arrivals_s
    assert second - first == 2.5
    assert log({"prompt": "a", "timestamp": "teatime"}).ignored == {"timestamp": 1}


ODD = {
    "no prompt text": {"id": "x", "conversations": []},
    "no message from a user": {"messages": [SYSTEM]},
    "a part that is not text": {"messages": [user([{"type": "image_url", "image_url": {}}])]},
    "an unknown role": {"messages": [{"role": "narrator", "content": "a"}, user("b")]},
    "token ids in place of text": {"prompt": [4, 5]},
    "several prompts in one record": {"prompt": ["a", "b"]},
    "text that is not Unicode": {"prompt": "\ud83d"},
}


def test_a_record_without_a_request_is_counted_by_its_cause(log):
    found = log({"prompt": "a"}, *ODD.values(), {"event": "health check"}, {"prompt": "z"})
    assert [one.id for one in found.prompts] == ["prompt-1", "prompt-10"]
    assert found.skipped == dict.fromkeys(ODD, 1) | {"no prompt text": 2}
    assert found.first_skipped["no prompt text"] == "line 2"


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"prompt": ""}, "no prompt text"),
        (None, "no prompt text"),
        ({"messages": "[REDACTED]"}, "a field that cannot be read"),
        ({"body": '{"prompt": "cut sh'}, "a field that cannot be read"),
        ({"prompt": {"id": 7}}, "a field that cannot be read"),
        ({"id": "a", "prompt": "b", "seed": 1}, "the id of an earlier record"),
        ({"prompt": "a", "stop": "\ud83d"}, "text that is not Unicode"),
        (
            {"messages": [user("a"), assistant("") | {"tool_calls": [{"x": "\ud83d"}]}, user("b")]},
            "text that is not Unicode",
        ),
    ],
)
def test_one_odd_record_neither_stops_the_reading_nor_vanishes(log, record, cause):
    found = log({"id": "a", "prompt": "a"}, record, {"prompt": "z"})
    assert (len(found.prompts), found.skipped, found.ignored) == (2, {cause: 1}, {})


def test_the_function_refuses_such_a_record_unless_it_is_told_to_skip(tmp_path):
    path = write_log(tmp_path / "l.jsonl", [{"prompt": "a"}, ODD["no prompt text"]])
    with pytest.raises(InputError, match=r"line 2: .*workload\.unreadable"):
        read_prompts(path)
    with pytest.warns(UserWarning, match="1 with no prompt text"):
        assert len(read_prompts(path, unreadable="skip")) == 1


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("l.jsonl", '{"prompt": "a"}\n{"prompt": "cut', "line 2: the JSON is broken"),
        ("l.jsonl", '{"question": "a"}\n{"question": "b"}', "line 1: .*fields.prompt=NAME"),
        ("l.jsonl", '{"prompt": "a"}\n{"prompt": "b", "instruction": "c"}', "line 2: both"),
        ("l.jsonl", '{"prompt": "a", "timestamp": 1, "Timestamp": 2}', "line 1: two fields"),
        ("l.yaml", "prompts:\n  - a\n", "YAML is not read"),
        ("l.jsonl", "version https://git-lfs.github.com/spec/v1\nsize 9\n", "run git lfs pull"),
    ],
)
def test_skipping_hides_no_broken_file(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read_log(tmp_path / name)


def test_an_encoding_is_reported_and_can_be_named(tmp_path):
    (path := tmp_path / "p.txt").write_bytes("Où est la pâtisserie préférée ?".encode("cp1252"))
    assert read_log(path).encoding == "cp1252"
    with pytest.warns(UserWarning, match="Windows-1252"):
        read_prompts(path)
    path.write_bytes("Hyvää päivää. Ça a été créé à côté".encode("cp1252"))
    assert read_log(path).encoding == "cp1252"
    polish = "Gdzie jest moja przesyłka? Proszę o odpowiedź.".encode("cp1250")
    for content in ("préféré".encode() + b" caf\xe9", polish, "Где вокзал?".encode("koi8-r")):
        path.write_bytes(content)
        with pytest.raises(InputError, match="may not be Windows-1252"):
            read_prompts(path)
    assert read_prompts(path, encoding="koi8-r")[0].messages == [user("Где вокзал?")]
    with pytest.raises(InputError, match="is not utf-8"):
        read_prompts(path, encoding="utf-8")
    with pytest.raises(ConfigError, match="no encoding 'klingon'"):
        read_prompts(path, encoding="klingon")


def test_a_response_stays_with_its_own_prompt_when_records_are_skipped(tmp_path):
    rows = [("a", ""), ("held", "secret"), ("", "unchecked"), ("b", "kept")]
    path = write_log(tmp_path / "l.jsonl", [{"prompt": p, "response": r} for p, r in rows])
    held_out = [one for one in read_log(path).prompts if one.messages == [user("held")]]
    assert read_responses(path, "response", held_out, {}) == (["kept"], 2)


def test_strata_follow_both_lengths_where_there_are_documents_enough(log):
    records = [
        {"prompt": f"{at:02} " * (1 + 9 * (at % 2)), "max_tokens": 10 + 90 * (at % 4 > 1)}
        for at in range(64)
    ]
    prompts, bounds = by_length(log(*records).prompts)
    assert [one.stratum for one in prompts[:4]] == [
        f"{size} input, {budget} output"
        for budget in ("short", "long")
        for size in ("short", "long")
    ]
    assert bounds[prompts[1].stratum] == "input of over 3 letters, output of up to 10 tokens"
    assert {one.stratum for one in by_length(log(*records[:40]).prompts)[0]} == {
        *("short input", "long input")
    }
    for few in (records[:30], [*records, {"prompt": "a", "category": "own"}]):
        assert by_length(log(*few).prompts)[1] == {}
