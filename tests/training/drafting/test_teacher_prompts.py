import json
from pathlib import Path

import pytest

from draftgate.errors import ConfigError, InputError
from draftgate.training.drafting.prompts import (
    Builder,
    document_prompts,
    listed_prompts,
    read_documents,
    refuse_held_out,
)
from draftgate.workloads.records import Prompt
from draftgate.workloads.shipped import shipped_prompts
from draftgate.workloads.split import split_prompts

TASKS = Path(__file__).parents[3] / "data" / "teacher"
DOCUMENTS = {name: " ".join(f"{name}{n}" for n in range(200)) for name in ("ash", "elm")}


def prompt(name, text):
    return Prompt(name, "copy", [{"role": "user", "content": text}], name)


def teacher_prompts(documents, indices, seed):
    builder, kinds = Builder(TASKS, documents, seed), ("copy", "edit", "continue", "open")
    return [builder.prompt(index, kinds[index % 4]) for index in indices]


def test_any_range_of_prompts_is_a_slice_of_one_seeded_list():
    whole = teacher_prompts(DOCUMENTS, range(60), seed=1)
    assert teacher_prompts(DOCUMENTS, range(20, 30), seed=1) == whole[20:30]
    other = teacher_prompts(DOCUMENTS, range(60), seed=2)
    assert [p.messages for p in other] != [p.messages for p in whole]
    assert {"ash", "python"} <= {p.document.partition("/")[0] for p in whole}


def test_a_built_prompt_asks_for_what_its_stratum_does():
    prompts = teacher_prompts(DOCUMENTS, range(80), seed=0)
    assert {p.category for p in prompts[0::4]} == {"extraction"}
    assert {p.category for p in prompts[1::4]} == {"editing"}
    assert all(p.document.startswith("text-") for p in prompts[3::4])  # They quote nothing.


def test_a_users_documents_and_prompts_can_be_the_material(tmp_path):
    path = tmp_path / "documents.jsonl"
    path.write_text("\n".join(json.dumps({"id": k, "text": v}) for k, v in DOCUMENTS.items()))
    built = document_prompts(TASKS, read_documents(path), range(12), seed=0)
    assert {p.document for p in built} == DOCUMENTS.keys()
    assert (
        listed_prompts(built, range(3, 6), seed=0) == listed_prompts(built, range(9), seed=0)[3:6]
    )
    with pytest.raises(ConfigError, match="the file has 12"):
        listed_prompts(built, range(13), seed=0)


def test_held_out_text_is_refused_however_often_it_is_quoted():
    quoting = document_prompts(TASKS, {"copy of ash": DOCUMENTS["ash"]}, range(150), seed=0)
    refuse_held_out(quoting, [prompt("held", DOCUMENTS["elm"])])
    with pytest.raises(InputError, match="held-out"):
        refuse_held_out(quoting, [prompt("held", f"Copy this. {DOCUMENTS['ash']}")])
    with pytest.raises(InputError, match="held-out"):
        refuse_held_out([prompt("mine", "Say  HELLO")], [prompt("held", "say hello")])
    with pytest.raises(InputError, match="held-out"):
        refuse_held_out(quoting, [prompt("copy of ash", "Other words.")])


def test_the_full_study_s_prompts_repeat_no_held_out_document():
    data = Path(__file__).parents[3] / "data"
    splits = split_prompts(shipped_prompts(data), seed=0, train=16, tune=16, test=32)
    texts = read_documents(data / "documents.jsonl")
    train = {prompt.document: texts[prompt.document] for prompt in splits["train"]}
    prompts = teacher_prompts(train, range(2800), seed=0)
    held_out = splits["tune"] + splits["test"]
    refuse_held_out(prompts, held_out)
    with pytest.raises(InputError, match="repeats the held-out"):
        refuse_held_out(held_out[:1], held_out)
