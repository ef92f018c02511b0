from dataclasses import replace
from datetime import date

import pytest
from support.requests import TEMPLATE, TOOLS, WITH_TOOL, user
from tokenizers.processors import TemplateProcessing

from draftgate.errors import InputError
from draftgate.targets.tiny import tiny_tokenizer
from draftgate.workloads.encode import LocalEncoder
from draftgate.workloads.records import Prompt
from draftgate.workloads.rendered import TurnMarks

PROMPT = Prompt.of([{"role": "system", "content": "Rhyme."}, user("Cat")])
TURNS = (
    "{% for m in messages %}[{{ m.content }}]{% endfor %}{% if add_generation_prompt %}>{% endif %}"
)


def tokenizer_with(template, added="$A"):
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = template
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        single=added, special_tokens=[("<s>", 0), ("</s>", 1)]
    )
    return tokenizer


def text(prompt, template, added="$A", **options):
    encoder = LocalEncoder(tokenizer_with(template, added), **options)
    return encoder.decode(encoder.encode(prompt))


@pytest.mark.parametrize(
    ("template", "added", "expected"),
    [
        (TURNS, "$A", "[Rhyme.][Cat]>"),
        (TURNS, "<s> $A </s>", "[Rhyme.][Cat]>"),
        ("{{ bos_token }}" + TURNS, "$A", "<s>[Rhyme.][Cat]>"),
        ("{{ bos_token }}" + TURNS, "<s> $A", "<s>[Rhyme.][Cat]>"),
        (None, "$A", "Rhyme.\n\nCat"),
        (None, "<s> $A", "<s>Rhyme.\n\nCat"),
    ],
)
def test_a_template_alone_decides_on_the_bos(template, added, expected):
    assert text(PROMPT, template, added) == expected


def test_a_whole_request_gets_the_ids_of_the_framework():
    tokenizer, arguments = tokenizer_with(TEMPLATE, "<s> $A"), {"enable_thinking": False}
    prompt = replace(Prompt.of(WITH_TOOL), tools=TOOLS, template_arguments=arguments)
    expected = tokenizer.apply_chat_template(
        WITH_TOOL, tools=TOOLS, add_generation_prompt=True, **arguments
    )["input_ids"]
    assert LocalEncoder(tokenizer).encode(prompt) == expected
    shown = tokenizer.decode(expected)
    assert shown.startswith("[tools [{")
    assert shown.endswith("[tool two sacks][assistant <think></think>")


@pytest.mark.parametrize("written", ["<s>Cat>", "Cat>"])
def test_a_rendered_prompt_is_not_wrapped_and_has_one_bos(written):
    assert text(replace(Prompt.of([user(written)]), rendered=True), TURNS, "<s> $A") == "<s>Cat>"


def test_a_call_is_passed_as_servers_pass_it_if_the_template_needs_that():
    template = (
        "{% for m in messages %}{{ '>' + m.content }}{% for call in m.tool_calls %}"
        "{{ call.function.arguments.items() | list }}{% endfor %}{% endfor %}"
    )
    assert text(Prompt.of(WITH_TOOL), template) == ">Any flour left?>[('item', 4)]>two sacks"


def test_parts_reach_a_template_that_takes_them_and_are_joined_for_any_other():
    prompt = replace(Prompt.of([user("a\nb")]), parts={0: ["a", "b"]})
    takes = (
        "{% for m in messages %}{% if m.content is string %}({{ m.content }}){% else %}"
        "{% for part in m.content %}({{ part.text }}){% endfor %}{% endif %}{% endfor %}"
    )
    assert (text(prompt, takes), text(prompt, TURNS)) == ("(a)(b)", "[a\nb]>")


def test_a_template_that_takes_only_parts_gets_every_text_as_one():
    only = "{% for m in messages %}{% for p in m.content %}{{ p.text }}{% endfor %};{% endfor %}"
    assert text(PROMPT, only) == "Rhyme.;Cat;"


@pytest.mark.parametrize(
    ("written", "is_text", "rendered"),
    [
        ("User: Cat\nAssistant: <think>", True, True),
        ("User: Cat\nAssistant:", True, True),
        ("User: Cat\nAssistant: " + "It sat on a mat. " * 9, True, True),
        ("User: Cat\nAssistant:", False, False),
        ("Rate this reply.\nAssistant: Paris.", True, False),
    ],
)
def test_a_bare_text_with_the_marks_of_a_turn_is_rendered(written, is_text, rendered):
    template = (
        "Be kind.\n{% for m in messages %}{{ m.role | title }}: {{ m.content }}{{ '\n' }}"
        "{% endfor %}Assistant: <think>"
    )
    marks = TurnMarks.of(LocalEncoder(tokenizer_with(template)))
    assert marks.are_in(replace(Prompt.of([user(written)]), is_text=is_text)) == rendered


def test_a_template_is_told_the_frozen_date():
    codes, today = "%d %b %Y, week %V, %%d", date(1999, 2, 3)
    assert text(PROMPT, f"{{{{ strftime_now('{codes}') }}}}", today=today) == today.strftime(codes)


def test_a_request_cannot_bring_its_own_template():
    with pytest.raises(InputError, match="'chat_template' cannot be a template's argument"):
        text(replace(PROMPT, template_arguments={"chat_template": "mine"}), TURNS)


def test_a_template_that_rejects_the_messages_gives_its_reason():
    with pytest.raises(InputError, match="system, user: 'No system role'"):
        text(PROMPT, "{{ raise_exception('No system role') }}")
