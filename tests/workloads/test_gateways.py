"""One agent's request, as each gateway, tracer and API writes it, is the same request."""

import csv
import json

import pandas as pd
import pytest
from support.logs import (
    ANTHROPIC,
    ASK,
    ASKED,
    BODY,
    CONVERSE,
    LANGCHAIN,
    LOGS,
    MESSAGES,
    OLDER_SPAN,
    OLLAMA,
    RESPONSES,
    RULE,
    SAID,
    SECONDS,
    SHAPE,
    SPAN,
    TIME,
    TOOLS,
    bedrock,
    langfuse,
    litellm,
    packed,
    sglang,
    span,
)
from support.requests import user, write_log

from draftgate.errors import InputError
from draftgate.workloads import withheld
from draftgate.workloads.bodies import completed
from draftgate.workloads.read import read_log, read_prompts
from draftgate.workloads.records import OwnSettings
from draftgate.workloads.requests import Route
from draftgate.workloads.responses import logged_answers
from draftgate.workloads.split import split_prompts


def as_cells(record):
    return {k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in record.items()}


def saved(folder, form, *records):
    path = folder / f"log.{form}"
    if form == "jsonl":
        return write_log(path, records)
    if form == "json":
        path.write_text(json.dumps({"data": records, "meta": {"page": 1}}, indent=1))
    elif form == "parquet":
        pd.DataFrame(map(as_cells, records)).to_parquet(path)
    else:
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, records[0], delimiter=";")
            writer.writeheader()
            writer.writerows(map(as_cells, records))
    return path


@pytest.mark.parametrize(
    ("name", "form"),
    [
        (name, form)
        for name in LOGS
        for form in ("jsonl", "json", "csv", "parquet")
        if "batch" not in name or "json" in form
    ],
)
def test_a_source_gives_the_body_its_time_its_conversation_and_its_answer(tmp_path, name, form):
    record, source, field = LOGS[name]
    path = saved(tmp_path, form, record)
    log = read_log(path, bodies=True)
    (prompt,) = log.prompts
    assert (completed(prompt).route, completed(prompt).body) == (Route.CHAT, BODY)
    assert (log.sources, log.skipped, log.ignored) == ({source: 1}, {}, {})
    assert (prompt.id, prompt.answer, list(log.arrivals_s)) == (
        "r1",
        SAID,
        [pytest.approx(SECONDS)],
    )
    assert prompt.conversation == (None if source in ("Bedrock", "SageMaker") else "talk")
    assert (prompt.messages, prompt.tools) == (MESSAGES, TOOLS)
    assert read_prompts(path, fields=field and {"prompt": field}) == [prompt]
    assert logged_answers(path, "output", None, "") == {1: SAID}


@pytest.mark.parametrize("field", [False, True])
@pytest.mark.parametrize("body", [RESPONSES, ANTHROPIC, OLLAMA, CONVERSE])
def test_a_body_for_any_api_gives_our_engine_the_whole_chat(tmp_path, body, field):
    fields = {"prompt": "input" if "input" in body else "messages"} if field else None
    (prompt,) = read_prompts(write_log(tmp_path / "l.jsonl", [body]), fields=fields)
    assert (prompt.messages, prompt.tools) == (MESSAGES, TOOLS)
    assert prompt.settings == OwnSettings(**ASKED)


@pytest.mark.parametrize(
    ("record", "route", "body"),
    [
        (OLLAMA, Route.CHAT, BODY),
        (
            {"request": (bare := {"model": "m", "system": RULE, "messages": [user(ASK)]})},
            Route.MESSAGES,
            bare,
        ),
        (brief := {"model": "m", "input": ASK, "store": False}, Route.RESPONSES, brief),
        (
            langfuse([user(ASK)], metadata={"response_format": {"type": "json_object"}}),
            Route.CHAT,
            {
                "model": "tide",
                "messages": [user(ASK)],
                "response_format": {"type": "json_object"},
                **ASKED,
            },
        ),
        (
            litellm(call_type="aresponses", messages={}, proxy_server_request=RESPONSES),
            Route.RESPONSES,
            RESPONSES,
        ),
        (bedrock(ANTHROPIC | {"anthropic_version": "v"}, "InvokeModel"), Route.MESSAGES, ANTHROPIC),
        (
            litellm(call_type="atext_completion", messages="Once", model_parameters=ASKED),
            Route.COMPLETIONS,
            {"model": "tide", "prompt": "Once", **ASKED},
        ),
        (
            {"inputs": "Once", "parameters": {"max_new_tokens": 9, "details": True}},
            Route.COMPLETIONS,
            {"prompt": "Once", "max_tokens": 9},
        ),
        (
            {
                "model": "m",
                "prompt": "Why?",
                "system": RULE,
                "format": SHAPE,
                "options": {"num_predict": -1},
            },
            Route.CHAT,
            {"model": "m", "messages": [MESSAGES[0], user("Why?")]}
            | {
                "response_format": {
                    "type": "json_schema",
                    "json_schema": {"name": "answer", "schema": SHAPE},
                }
            },
        ),
        (
            {"model": "m", "messages": [user("What?") | {"images": ["AAAA"]}], "think": False},
            Route.CHAT,
            {"model": "m", "chat_template_kwargs": {"enable_thinking": False}}
            | {
                "messages": [
                    user(
                        [
                            {"type": "text", "text": "What?"},
                            {
                                "type": "image_url",
                                "image_url": {"url": "data:image/png;base64,AAAA"},
                            },
                        ]
                    )
                ]
            },
        ),
    ],
)
def test_a_server_gets_the_route_that_was_logged_or_a_translation(tmp_path, record, route, body):
    (prompt,) = read_log(write_log(tmp_path / "l.jsonl", [record]), bodies=True).prompts
    assert (completed(prompt).route, completed(prompt).body) == (route, body)


def test_a_requests_start_and_its_end_are_one_request(tmp_path):
    out = {"text": SAID, "meta_info": {"completion_tokens": 3}}
    events = [
        sglang("received.openai", 0),
        sglang("received", 1, None),
        sglang("finished", 5, out=out),
    ]
    events.append(sglang("received", 2, "Still running.") | {"rid": "r2"})
    log = read_log(write_log(tmp_path / "l.jsonl", events))
    done, running = log.prompts
    assert (done.messages, done.rendered, done.answer_tokens) == ([user(ASK)], True, 3)
    assert done.settings == running.settings == OwnSettings(**ASKED)
    assert list(log.arrivals_s) == [SECONDS + 1, SECONDS + 2]
    assert (log.skipped, log.blank) == ({withheld.TWICE: 2}, 2)


def test_a_record_counts_once_but_a_short_id_may_serve_two_requests(tmp_path):
    first = LOGS["payload"][0]
    records = [
        first,
        first,
        first | {"startTime": SECONDS + 9},
        first | {"messages": [user("And?")]},
    ]
    log = read_log(write_log(tmp_path / "l.jsonl", records))
    assert (len({one.id for one in log.prompts}), log.skipped) == (3, {withheld.TWICE: 1})


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (litellm(messages=[user("redacted-by-litellm")]), withheld.REDACTED),
        ({"messages": [user("[REDACTED]")]}, withheld.REDACTED),
        (
            litellm(messages=[user("Tides... (litellm_truncated skipped 70 chars) ...")]),
            withheld.SHORTENED,
        ),
        (
            langfuse("") | {"input": '[{"role": "user", "content": "When...[truncated]'},
            withheld.SHORTENED,
        ),
        (
            langfuse(
                [user([{"type": "image_url", "image_url": {"url": "@@@langfuseMedia:id=1@@@"}}])]
            ),
            withheld.SHORTENED,
        ),
        (sglang("finished", 1, "a" * 1024 + "..." + "z" * 1024), withheld.SHORTENED),
        (litellm(call_type="aembedding", messages=[user("oars")]), withheld.NO_TEXT),
        (span({"gen_ai.operation.name": "embeddings"}), withheld.NO_TEXT),
        (
            {"url": "/v1/embeddings", "body": {"model": "m", "input": "oars", "stream": False}},
            withheld.NO_TEXT,
        ),
        (litellm(messages={}, proxy_server_request={}), withheld.NO_BODY),
        ({"model": "m", "input": "oars", "keep_alive": "5m"}, withheld.NO_TEXT),
        (litellm(call_type="aocr", messages=[user("x")], model_parameters={}), withheld.OTHER_CALL),
        (span({k: v for k, v in OLDER_SPAN.items() if "prompt.0" not in k}), withheld.SHORTENED),
        (span({"llm.model_name": "tide"}), withheld.NO_BODY),
        (span({"gen_ai.operation.name": "chat"}), withheld.NO_BODY),
        (bedrock(None, "Converse"), withheld.NO_BODY),
        (
            {"request_created_at": TIME, "request_body": '{"helicone_message": "later"}'},
            withheld.NO_BODY,
        ),
        (litellm(messages=[user(ASK)], cache_hit="True"), withheld.CACHED),
        (langfuse({"question": ASK}, type="SPAN"), withheld.NO_CALL),
        (span(SPAN | {"gen_ai.operation.name": "invoke_agent"}), withheld.NO_CALL),
        ({"run_type": "chain", "inputs": {"messages": [LANGCHAIN]}}, withheld.NO_CALL),
    ],
)
def test_a_record_without_a_whole_request_is_skipped_by_its_cause(tmp_path, record, cause):
    path = write_log(tmp_path / "l.jsonl", [{"prompt": "Fine."}, record])
    with pytest.warns(UserWarning, match=f"1 with {cause}"):
        assert len(read_prompts(path)) == 1
    assert read_log(path, bodies=True).blank == (cause in withheld.NO_TRAFFIC)
    with pytest.raises(InputError, match=cause):
        read_prompts(write_log(path, [record, record]))


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [user(ASK), {"role": "assistant", "segments": ["So."]}, user("And?")]},
        {"messages": [user({"question": ASK})]},
        langfuse({"input": ASK, "chat_history": [RULE]}),
        langfuse("") | {"input": str([user(ASK)])},
        {"model": "m", "messages": [user(ASK) | {"images": 5}]},
        {"model": "m", "input": ASK, "conversation": "c1"},
        langfuse([user([{"type": "hologram", "frames": 3}])]),
        langfuse({"contents": [{"role": "user", "parts": [{"text": ASK}]}]}),
    ],
)
@pytest.mark.parametrize("bodies", [False, True])
def test_content_that_is_not_understood_is_never_made_empty(tmp_path, record, bodies):
    log = read_log(write_log(tmp_path / "l.jsonl", [{"prompt": "Fine."}, record]), bodies=bodies)
    assert (len(log.prompts), log.skipped.total(), log.blank) == (1, 1, 0)


@pytest.mark.parametrize("held", [BODY, json.dumps(BODY), packed(BODY)])
def test_a_named_field_that_holds_a_request_is_no_users_text(tmp_path, held):
    path = write_log(tmp_path / "l.jsonl", [{"payload": held}])
    (prompt,) = read_prompts(path, fields={"prompt": "payload"})
    assert (prompt.messages, prompt.settings) == (MESSAGES, OwnSettings(**ASKED))


@pytest.mark.parametrize(
    "beside",
    [
        {"call_type": "complaint"},
        {"type": "span", "input": "x", "start_time": TIME},
        {"options": {"A": 1}},
    ],
)
def test_a_data_set_that_shares_a_sources_names_is_no_such_log(tmp_path, beside):
    log = read_log(
        write_log(tmp_path / "l.jsonl", [{"messages": [user(ASK)], "model": "m"} | beside])
    )
    assert (log.prompts[0].messages, log.sources, log.translated) == ([user(ASK)], {}, {})


def test_a_conversation_stays_in_one_split_and_a_greeting_links_none(tmp_path):
    records = [
        litellm(id=f"{talk}/{turn}", session_id=f"talk {talk}", messages=[user(text)])
        for talk in range(32)
        for turn, text in enumerate(["Hello", f"Berth {talk}?", f"And fare {talk}?"])
    ]
    prompts = read_prompts(write_log(tmp_path / "l.jsonl", records))
    splits = split_prompts(prompts, seed=0, train=99, tune=99, test=99)
    own = [one for split in splits.values() for one in split if one.messages != [user("Hello")]]
    assert (
        len({one.document for one in own})
        == len({(one.document, one.conversation) for one in own})
        == 32
    )


@pytest.mark.parametrize(
    "beside",
    [
        {"model": "m", "temperature": 0.3},
        {"dimensions": 3},
        {"url": "https://forum.example/v2/messages"},
        {"path": "/api/models"},
        {"model": "m", "format": "json"},
    ],
)
def test_an_instruction_keeps_its_input_whatever_stands_beside_it(tmp_path, beside):
    path = write_log(tmp_path / "l.jsonl", [{"instruction": RULE, "input": ASK} | beside])
    (prompt,) = read_log(path, bodies=True).prompts
    assert completed(prompt).body["messages"] == [user(f"{RULE}\n\n{ASK}")]


def test_pages_of_an_api_may_follow_one_another_and_overlap(tmp_path):
    first, second = (langfuse([user(text)], id=text) for text in "ab")
    twice = second | {"input": json.dumps(second["input"])}
    pages = [{"data": own, "meta": {}} for own in ([first, second], [twice])]
    log = read_log(
        write_log(tmp_path / "l.jsonl", [*pages, *[{"request_id": 1, "prompt": "c"}] * 2])
    )
    assert [one.messages for one in log.prompts] == [[user(text)] for text in "abc"]
    assert log.skipped == {withheld.TWICE: 2}


def test_a_span_that_lost_its_tools_or_its_schema_is_known_by_what_it_kept(tmp_path):
    bare = {name: one for name, one in SPAN.items() if "tool" not in name}
    first = bare | {"gen_ai.input.messages": json.dumps([user(ASK)])}
    called = first | {"gen_ai.output.messages": json.dumps([{"parts": [{"type": "tool_call"}]}])}
    kinds = [SPAN, first, bare, called, first | {"gen_ai.output.type": "json"}]
    records = [span(one) | {"span_id": f"s{at}"} for at, one in enumerate(kinds)]
    prompts = read_prompts(write_log(tmp_path / "l.jsonl", records))
    assert [one.incomplete for one in prompts] == [False, False, True, True, True]


def test_a_spreadsheets_count_of_days_is_a_gateways_date(tmp_path):
    record = LOGS["spend"][0] | {"startTime": 46146 + 1 / 3, "call_type": " ACompletion"}
    assert list(read_log(saved(tmp_path, "csv", record)).arrivals_s) == [
        pytest.approx(SECONDS, abs=0.1)
    ]
