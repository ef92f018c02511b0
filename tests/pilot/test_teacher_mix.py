"""Whose prompts and answers the teacher data is made of."""

import contextlib
import itertools
from collections import Counter

import pytest
from support.requests import assistant, user, write_log
from support.requests import run_jobs as run_jobs

from draftgate.errors import ConfigError, InputError
from draftgate.evidence.job import Job
from draftgate.evidence.records import Upstream
from draftgate.pilot import teacher_shard
from draftgate.pilot.teacher_mix import dealt
from draftgate.pipeline.plan import Plan
from draftgate.study.prompts import texts_of
from draftgate.targets.load import load_target
from draftgate.training.drafting.shards import read_shard
from draftgate.workloads.responses import logged_answers

TARGET = load_target("builtin:tiny")


def log(path):
    """Three requests in four are orders. Every second one has its answer."""
    records = [
        {
            "id": f"r{at}",
            "category": "order" if at % 4 else "chat",
            "prompt": f"{at}: {at**5} rolls",
        }
        | ({"reply": {"text": f"Here are {at}."}} if at % 2 else {})
        for at in range(64)
    ]
    return f"workload.path={write_log(path, records)}"


@pytest.fixture
def shard(run_jobs, tmp_path, monkeypatch):
    """Runs one teacher shard on its workload, without the gates before it."""
    monkeypatch.setattr(teacher_shard, "within_limits", lambda _: contextlib.nullcontext())
    monkeypatch.setattr(teacher_shard, "open_certified", lambda _: TARGET)
    monkeypatch.setattr(teacher_shard, "certified_modes", lambda _: ["batch"])

    def run(index, *settings):
        workload = run_jobs("workload", *settings)
        spec = Plan(["experiment=tiny", *settings]).specs[f"teacher_shard.{index}"]
        folder = tmp_path / "results" / "teacher_shard" / spec.key / "1"
        folder.mkdir(parents=True)
        job = Job(
            folder, spec, {"workload": Upstream(key=workload.manifest.key, attempt=1, sha256="")}
        )
        teacher_shard.measure(job)
        return job, read_shard(folder / "shard.safetensors")

    return run


def test_every_stretch_of_prompts_has_the_traffic_s_shares():
    drawn = list(itertools.islice(dealt({"rare": 100, "usual": 900}), 1000))
    assert Counter(name for name, _ in drawn[40:60]) == {"usual": 18, "rare": 2}
    assert [turn for name, turn in drawn if name == "rare"] == list(range(100))


def test_the_workload_s_train_prompts_come_first_in_its_mix_and_no_held_out_one(shard, tmp_path):
    settings = log(tmp_path / "log.jsonl"), "pilot.teacher.prompts_per_shard=12"
    (first, early), (second, late) = shard(0, *settings), shard(1, *settings)
    for job in (first, second):
        assert {row.stratum: row.prompts for row in job.records("strata")} == {
            "order": 9,
            "chat": 3,
        }
    assert [job.records("cost")[0].built_prompts for job in (first, second)] == [0, 8]
    texts = [TARGET.tokenizer.decode(one.prompt) for one in (*early.streams, *late.streams)]
    assert len({text for text in texts if " rolls\n" in text}) == 16
    for held_out in texts_of(first, "tune", "test"):
        assert not any(f"user: {held_out.messages[0]['content']}" in text for text in texts)


@pytest.mark.parametrize(("setting", "reads"), [("true", True), ("null", False)])
def test_the_answers_that_end_logged_chats_are_read_if_asked(shard, tmp_path, setting, reads):
    chats = (
        [{"role": "user", "content": f"Count {at * 977}."}, {"role": "assistant", "content": "No."}]
        for at in range(40)
    )
    log = write_log(tmp_path / "chats.jsonl", [{"messages": chat} for chat in chats])
    job, _ = shard(0, f"workload.path={log}", f"pilot.teacher.logged={setting}")
    assert (job.records("cost")[0].logged_responses > 0) == reads


def test_logged_responses_stand_in_where_there_are_any(shard, tmp_path):
    settings = log(tmp_path / "log.jsonl"), "pilot.teacher.prompts_per_shard=16"
    job, written = shard(0, *settings, "pilot.teacher.logged_field=reply.text")
    answers = {
        int(TARGET.tokenizer.decode(one.prompt).split(": ")[1]): TARGET.tokenizer.decode(
            one.outputs
        )
        for one in written.streams
    }
    logged = {at for at, text in answers.items() if text == f"Here are {at}."}
    assert logged == {at for at in answers if at % 2} != set()
    assert (job.records("cost")[0].logged_responses, written.history_model) == (len(logged), "log")


def test_a_field_of_messages_gives_the_answer_that_ends_them_and_never_the_question(tmp_path):
    chats = [[user("Rye?")], [user("Oats?"), assistant("Sold out.")]]
    path = write_log(tmp_path / "chats.jsonl", [{"messages": one} for one in chats])
    assert logged_answers(path, "messages", None, "field") == {2: "Sold out."}
    with pytest.raises(InputError, match="ends with an answer"):
        logged_answers(write_log(path, [{"messages": chats[0]}]), "messages", None, "field")


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("pilot.teacher.logged_field=reply", "needs a file of prompts"),
        ("pilot.teacher.layers=[3,2,1]", "three rising layers"),
        ("pilot.teacher.layers=[]", "the eagle arm needs three"),
    ],
)
def test_teacher_settings_that_cannot_work_are_refused_before_any_job(setting, words):
    with pytest.raises(ConfigError, match=words):
        Plan(["experiment=tiny", setting])
