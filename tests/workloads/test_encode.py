import pytest
from tokenizers.processors import TemplateProcessing

from draftgate.errors import InputError
from draftgate.targets.tiny import tiny_tokenizer
from draftgate.workloads.encode import encode

MESSAGES = [{"role": "system", "content": "Rhyme."}, {"role": "user", "content": "Cat"}]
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


@pytest.mark.parametrize(
    ("template", "added", "expected"),
    [
        (TURNS, "$A", "[Rhyme.][Cat]>"),
        (TURNS, "<s> $A", "<s>[Rhyme.][Cat]>"),
        ("{{ bos_token }}" + TURNS, "$A", "<s>[Rhyme.][Cat]>"),
        ("{{ bos_token }}" + TURNS, "<s> $A", "<s>[Rhyme.][Cat]>"),
        (TURNS, "<s> $A </s>", "<s>[Rhyme.][Cat]>"),
        (None, "$A", "Rhyme.\n\nCat"),
        (None, "<s> $A", "<s>Rhyme.\n\nCat"),
    ],
)
def test_template_and_bos_are_applied_once(template, added, expected):
    tokenizer = tokenizer_with(template, added)
    assert tokenizer.decode(encode(tokenizer, MESSAGES)) == expected


def test_a_bos_in_the_text_is_not_doubled():
    tokenizer = tokenizer_with(None, "<s> $A")
    assert tokenizer.decode(encode(tokenizer, [{"role": "user", "content": "<s>Cat"}])) == "<s>Cat"


def test_a_template_that_rejects_the_messages_gives_its_reason():
    tokenizer = tokenizer_with("{{ raise_exception('No system role') }}")
    with pytest.raises(InputError, match="system, user: No system role"):
        encode(tokenizer, MESSAGES)
