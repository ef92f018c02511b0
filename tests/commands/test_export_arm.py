"""`draftgate export --drafter`, and `load_drafter` of what it wrote."""

import json
import re
import shlex
import sys

import pytest
from support.heads import publish, random_head
from support.workflow import finished, project  # noqa: F401

import draftgate
from draftgate.cli import main
from draftgate.errors import DraftgateError
from draftgate.evidence.view import Finished
from draftgate.study.prompts import prompts_of


@pytest.fixture
def export(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    return lambda arm, *words: main(
        ["export", arm, "--drafter", arm, f"results_dir={finished.results}", *words]
    )


@pytest.fixture(scope="module")
def target():
    return draftgate.load_target("builtin:tiny")


def assert_same_rounds(job, arm, drafter, target):
    """The sweeps' rounds have no request: a prompt is tried once."""
    rounds = job.frame("rounds")
    rounds = rounds[rounds["arm"] == arm]
    if "request" in rounds:
        rounds = rounds[rounds["request"].str.contains("measured/0")]
    prompts = {one.prompt_id: one.tokens for one in prompts_of(job, "tune", "test")}
    assert len(rounds)
    for prompt, own in rounds.groupby("prompt_id"):
        result = draftgate.generate(target, prompts[prompt], 16, drafter=drafter)
        found = [[one.drafted, one.accepted] for one in result.rounds]
        assert found == own[["drafted", "accepted"]].to_numpy().tolist()


@pytest.mark.parametrize("job", ["draft_sweep", "pilot_sweep", "baseline_timing", "pilot_timing"])
def test_every_arm_repeats_the_rounds_that_were_measured(finished, export, target, tmp_path, job):
    run = Finished(finished.attempts(job)[0])
    arms = {arm.partition("@")[0]: arm for arm in run.frame("rounds")["arm"] if "@" in arm}
    assert len(arms) > 1 or job == "baseline_timing"
    for arm in arms.values():
        assert export(arm) == 0
        moved = (tmp_path / arm).rename(tmp_path / f"moved {arm}")
        assert_same_rounds(run, arm, draftgate.load_drafter(moved, target), target)


def test_the_eagle_arm_is_written_for_servers_with_their_flags(export, capsys, tmp_path):
    assert export("eagle") == 0
    folder, lines = tmp_path / "eagle", capsys.readouterr().out.splitlines()
    assert {file.name for file in folder.iterdir()} == {
        "config.json",
        "model.safetensors",
        "drafter.json",
        "head.gguf",
    }
    vllm, sglang, llama = (
        shlex.split(lines[lines.index(f"{name}:") + 1]) for name in ("vLLM", "SGLang", "llama.cpp")
    )
    assert json.loads(vllm[1]) == {
        "method": "eagle3",
        "model": str(folder),
        "num_speculative_tokens": 3,
    }
    assert (sglang[1], sglang[3], llama[1], llama[3]) == (
        "EAGLE3",
        str(folder),
        "draft-eagle3",
        str(folder / "head.gguf"),
    )


def test_a_published_head_competes_in_the_baseline(project):
    head = publish(project.work / "head", random_head(), "speculators")
    project.draftgate(
        "run",
        "draft_sweep",
        *(f"drafters.{name}.model={head}" for name in ("eagle3", "auto_eagle3")),
    )
    sweep = Finished(project.attempts("draft_sweep")[-1])
    assert {"eagle3@4", "eagle3@16", "auto_eagle3@16", "lookup@4"} <= set(
        sweep.frame("predictions")["arm"]
    )
    assert "added" in set(sweep.frame("calibrations").query("drafter == 'auto_eagle3'")["source"])
    assert "model.safetensors" in sweep.manifest.input_hashes["eagle3.model"]


def test_only_an_arm_that_holds_text_comes_with_a_warning(export, capsys):
    assert export("auto_ngram") == 0
    assert "PRIVATE" in capsys.readouterr().err
    assert export("lookup@4") == 0
    said = capsys.readouterr()
    assert "PRIVATE" not in said.err
    assert "repeats the rounds of the 2 timed requests" in said.out


def test_the_reports_own_lines_work(finished, export, target):
    page = (finished.results / "report" / "latest" / "report.md").read_text()
    command, *code = re.findall(r"^    (.*)", page, re.MULTILINE)
    assert main([*shlex.split(command)[1:], f"results_dir={finished.results}"]) == 0
    names = {"draftgate": draftgate, "target": target, "prompt_ids": [5, 6, 7] * 3}
    exec("\n".join(code), names)
    assert names["result"].tokens == draftgate.generate(target, names["prompt_ids"]).tokens


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["lookup@3"], "no arm lookup@3; choose from auto@16, auto@8"),
        (["ordinary"], "no arm ordinary"),
        (["auto", "seed=5"], "no study has these settings"),
        (["auto", "--study", "x"], "there is no study x"),
    ],
)
def test_a_wrong_arm_or_study_is_refused_and_writes_nothing(export, capsys, tmp_path, words, said):
    assert export(*words) == 1
    assert said in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_a_folder_that_is_there_damaged_foreign_or_unsafe_is_refused(export, target, tmp_path):
    assert (export("ngram@2"), export("ngram@2")) == (0, 1)
    folder = tmp_path / "ngram@2"
    whole = json.loads((folder / "drafter.json").read_text())
    changes = {
        "another target": {
            "binding": whole["binding"] | {"probe": whole["binding"]["probe"][::-1]}
        },
        "trust=True": {"factory": "os.mkdir", "arguments": {"path": str(tmp_path / "made")}},
        "upgrade draftgate": {"version": 2},
        "was changed": {"sha256": {"responses.json": "0"}},
        "is missing": {"sha256": {"absent": "0"}},
        "was edited": {"costs": [1]},
    }
    for said, change in changes.items():
        (folder / "drafter.json").write_text(json.dumps(whole | change))
        with pytest.raises(DraftgateError, match=said):
            draftgate.load_drafter(folder, target)
    assert not (tmp_path / "made").exists()


def test_a_users_own_drafter_goes_home_with_its_file(project):
    (project.work / "mine.py").write_text(
        "class Fixed:\n"
        "    def __init__(self, path): self.ids = [int(open(path).read())]\n"
        "    def propose(self, history, limit): return self.ids\n"
    )
    (project.work / "id.txt").write_text("7")
    project.draftgate("run", "draft_sweep", "+drafters.own={_target_:mine.Fixed,path:id.txt}")
    project.python("-m", "draftgate.cli", "export", "out", "--drafter", "own")
    (project.work / "id.txt").unlink()
    code = "import draftgate as d; f = d.load_drafter('out', d.load_target('builtin:tiny'))\n"
    assert project.python("-c", f"{code}print(f.start([1]).propose([1], 1))").stdout == "[7]\n"


def test_an_arm_goes_home_with_the_calibration_that_the_sweep_fitted(finished, export, tmp_path):
    rows = Finished(finished.attempts("draft_sweep")[0]).frame("calibrations")
    assert set(rows["drafter"]) == {"auto", "auto_ngram"}
    assert (rows["log_loss"] < rows["prior_log_loss"]).all()
    assert export("auto_ngram") == 0
    arguments = json.loads((tmp_path / "auto_ngram" / "drafter.json").read_text())["arguments"]
    own = rows[rows["drafter"] == "auto_ngram"]
    assert set(own["source"]) == {"suffix", "recycling", "ngram", "pooled"}
    assert arguments["calibration"] == {r.source: [r.weight, r.power] for r in own.itertuples()}
