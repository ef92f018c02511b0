import json

import pytest

from draftgate.errors import InputError
from draftgate.workloads.records import Prompt
from draftgate.workloads.shipped import shipped_prompts


def write(folder, **changes):
    document = {"id": "d", "kind": "code", "text": "f'{document}' {0}"}
    prompt = {"id": "p", "document": "d", "category": "edit", "prompt": "Fix {x}: {document}"}
    (folder / "documents.jsonl").write_text(json.dumps(document))
    (folder / "prompts.jsonl").write_text(json.dumps(prompt | changes))
    return folder


def test_the_document_goes_into_its_prompt_with_its_braces(tmp_path):
    message = {"role": "user", "content": "Fix {x}: f'{document}' {0}"}
    assert shipped_prompts(write(tmp_path)) == [Prompt("p", "edit", [message], "d")]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"document": "e"}, "no document 'e'"),
        ({"prompt": "No slot"}, "exactly once"),
        ({"prompt": "{document}{document}"}, "exactly once"),
        ({"category": None}, "'category' is missing"),
    ],
)
def test_a_prompt_that_does_not_fit_is_refused(tmp_path, changes, cause):
    with pytest.raises(InputError, match=rf"prompts\.jsonl, line 1: .*{cause}"):
        shipped_prompts(write(tmp_path, **changes))
