"""Rulings on single pairs of replies, in the shapes that real servers give."""

from types import SimpleNamespace

import pytest
from support.requests import TOOLS, user

from draftgate.backends.servers.replies import Call, Choice, Completion, Piece
from draftgate.stats.regret import server_limit
from draftgate.subjects.server.audit.client import ClientAudit
from draftgate.subjects.server.audit.promises import json_valid, lost_in_stream, promises_of
from draftgate.subjects.server.records import Reference
from draftgate.workloads.requests import LoggedRequest, Route


def request(**fields):
    return LoggedRequest(Route.CHAT, {"messages": [user("Why?")], "temperature": 0} | fields)


def reply(text, tokens=4, finish="stop", prompt_tokens=5, **more):
    return Completion({0: Choice(content=text, finish=finish, **more)}, tokens, prompt_tokens)


def sure(*texts):
    return [Piece(text, 0.0, {text: 0.0, " no": -12.0}) for text in texts]


def tie(text, rival, lead=0.01):
    return [Piece(text, -0.7, {text: -0.7, rival: -0.7 - lead, " no": -12.0})]


def ruled(asked, own, theirs, *, keeps=None, again=None):
    reference = Reference(
        limit=0.1,
        floor=0.05,
        alternatives=20,
        continues_with=None,
        keeps=[*promises_of(asked).values()] if keeps is None else keeps,
        context=2048,
        penalised=False,
    )
    ordinary = SimpleNamespace(complete=lambda *_: again or theirs)
    return ClientAudit(lambda: ordinary, reference).judge(asked, own, theirs).identity


@pytest.mark.parametrize(("lead", "identity"), [(0.01, "near_tie"), (0.5, "mismatch")])
def test_texts_may_part_a_token_after_their_tokens_did(lead, identity):
    theirs = reply(" a pear", pieces=[*tie(" a", " an", lead), *sure(" pear", "")])
    assert ruled(request(), reply(" an apple"), theirs) == identity


@pytest.mark.parametrize(
    ("route", "body"), [(Route.MESSAGES, request().body), (Route.RESPONSES, {"input": "Why?"})]
)
@pytest.mark.parametrize(
    ("fruit", "lead", "identity"),
    [(" pear", 0.01, "near_tie"), (" pear", 3.0, "mismatch"), (" fig", 3.0, "near_tie")],
)
def test_a_route_without_scores_is_scored_as_a_chat_that_gets_the_same_answer(
    route, body, fruit, lead, identity
):
    chat = reply(f" a{fruit}", pieces=[*tie(" a", " an", lead), *sure(fruit, "")])
    asked = LoggedRequest(route, body).twin()
    assert ruled(asked, reply(" an apple"), reply(" a pear"), again=chat) == identity


def test_a_tie_inside_markup_can_explain_other_arguments():
    def calling(arguments, pieces=()):
        return reply("", calls={0: Call("find", arguments)}, finish="tool_calls", pieces=[*pieces])

    def pieces(lead):
        return [*sure("<call>", "find"), *tie("\n", " ", lead), *sure("{}", "</call>")]

    asked, own = request(tools=TOOLS), calling('{"q":1}')
    assert ruled(asked, own, calling("{}", pieces(0.01))) == "near_tie"
    assert ruled(asked, own, calling("{}", pieces(3.0))) == "mismatch"
    astride = [*sure("<call>", "find"), *tie(" {", ' "{'), *sure("}", "</call>")]
    assert ruled(asked, calling('"{}"'), calling("{}", astride)) == "near_tie"
    # Both made the call, so it is no excuse that one nearly answered in prose.
    nearly = [*tie("<call>", "Sure"), *sure("find", "{}", "</call>")]
    assert ruled(asked, own, calling("{}", nearly)) == "mismatch"


def test_no_tie_excuses_a_stream_whose_arguments_no_longer_parse():
    whole, shorter, broken = (
        reply("", calls={0: Call("find", text)})
        for text in ('{"q":"an"}', '{"q":"a"}', '{"q""an"}')
    )
    assert lost_in_stream(broken, whole, tied=True)
    assert lost_in_stream(shorter, whole, tied=False)
    assert not lost_in_stream(shorter, whole, tied=True)


@pytest.mark.parametrize(
    ("fields", "own", "theirs"),
    [
        ({"stop": ["\n"]}, "Yes, so", reply("Yes", pieces=sure("Yes"))),
        ({}, "Yes!", reply("Yes🙂", tokens=5, pieces=sure("Yes", "🙂", ""))),
    ],
)
def test_a_token_that_the_server_does_not_score_convicts_no_arm(fields, own, theirs):
    assert ruled(request(**fields), reply(own), theirs) == "near_tie"


@pytest.mark.parametrize(("penalty", "identity"), [(0.5, "near_tie"), (2.0, "mismatch")])
def test_a_penalty_that_the_scores_leave_out_is_put_back(penalty, identity):
    theirs = reply(" go on", pieces=[*sure(" go"), *tie(" on", " go", lead=-0.5), *sure("")])
    assert ruled(request(frequency_penalty=penalty), reply(" go go"), theirs) == identity


@pytest.mark.parametrize(("prompt_tokens", "identity"), [(2045, "identical"), (5, "mismatch")])
def test_an_arm_may_stop_sooner_only_at_the_end_of_the_context(prompt_tokens, identity):
    theirs = reply("abc", 3, "length", prompt_tokens, pieces=sure(*"abc"))
    assert ruled(request(), reply("a", 1, "length"), theirs) == identity


@pytest.mark.parametrize(
    ("fields", "own", "theirs"),
    [
        ({"guided_json": {"type": "object"}}, reply("```{}```"), reply("{}")),
        ({"n_predict": 4}, reply("long", 9), reply("short", 3)),
        (
            {"tools": TOOLS, "tool_choice": "required"},
            reply("No."),
            reply("", calls={0: Call("find", "{}")}),
        ),
    ],
)
def test_a_promise_binds_a_sampled_output_only_if_the_server_keeps_it(fields, own, theirs):
    asked = request(temperature=1, **fields)
    assert (ruled(asked, own, theirs), ruled(asked, own, theirs, keeps=[])) == (
        "mismatch",
        "sampled",
    )


def test_a_schema_is_read_as_far_as_it_can_be_and_nothing_is_fetched():
    optional = {"anyOf": [{"type": "string", "pattern": r"\p{L}"}, {"type": "null"}]}
    asked = request(temperature=1, json_schema={"properties": {"a": optional}})
    assert ruled(asked, reply('{"a": 1}'), reply('{"a": "b"}')) == "mismatch"
    assert json_valid(request(json_schema={"$ref": "urn:elsewhere"}), reply("1"))


@pytest.mark.parametrize(
    ("largest", "limit"), [([0.3], 0.6), ([1.5], 2.0), ([2.5], 2.5), ([1.5] * 5, 3.0)]
)
def test_one_noisy_position_takes_the_limit_no_further_than_the_ceiling(largest, limit):
    assert server_limit([0.2] * 20 + largest, 2.0, 0.05, 2.0) == limit
