import json
import re

import pytest

from draftgate.backends.servers.command import Command
from draftgate.backends.servers.footprint import footprint
from draftgate.backends.servers.llama_cpp import LlamaCpp
from draftgate.cli import main
from draftgate.errors import ConfigError
from draftgate.pipeline.plan import Plan
from draftgate.settings.load import load_config
from draftgate.settings.study_file import with_files
from draftgate.settings.sweeps import swept


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my, study").mkdir()
    return tmp_path / "my, study"


def loaded(folder, text, *typed, encoding="utf-8"):
    (folder / "study.yaml").write_text(text, encoding=encoding)
    return load_config(with_files([folder / "study.yaml"], typed))


def test_a_file_gives_the_config_that_its_words_would(folder):
    text = """
experiment: tiny
defaults: [_self_, {override /pilot: variants}]
study: {id: 007, smoke: no}
workload:
  rights: "CC, BY: ${year} #1"
  fields: {prompt: "null"}
  overlong: 'skip'
decision.min_speedup: 12e-1
costs:
  contexts:
    - 64
    - 128
drafters:
  suffix: ~
  first: &own {_target_: draftgate.drafters.lookup.PromptLookup, caps: [2], note: "a, 'b'"}
  second: {<<: *own, caps: [4], note: "12"}
"""
    config = loaded(folder, text)
    words = ["experiment=tiny", "pilot=variants", "study.id=007", "study.smoke=false"]
    words += ["workload.rights=CC, BY: ${year} #1", "+workload.fields.prompt='null'"]
    words += ["workload.overlong=skip", "decision.min_speedup=1.2", "costs.contexts=[64,128]"]
    typed = load_config(words)
    assert config.model_dump(exclude={"drafters"}) == typed.model_dump(exclude={"drafters"})
    assert config.drafters["suffix"] is None
    assert [
        (config.drafters[n].caps, config.drafters[n].arguments) for n in ("first", "second")
    ] == [
        ([2], {"note": "a, 'b'"}),
        ([4], {"note": "12"}),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_paths_are_relative_to_the_file_and_typed_ones_are_not(folder, encoding):
    (folder / "ckpt").mkdir()
    text = "results_dir: é\r\nworkload: {path: ../p.csv}\r\ntarget: {model: ckpt}\r\n"
    text += "responses: {path: r.csv}\r\ndrafters: {assistant: {model: org/name}}\r\n"
    config = loaded(folder, text, "responses.path=typed.csv", encoding=encoding)
    assert config.results == folder / "é"
    assert config.workload.path == str(folder.parent / "p.csv")
    assert config.target.model == str(folder / "ckpt")
    assert config.drafters["assistant"].arguments["model"] == "org/name"
    assert config.responses.path == "typed.csv"


def test_a_servers_command_starts_beside_the_file_and_its_key_stays_secret(folder):
    (folder / "m.gguf").touch()
    (folder / "serve.sh").touch(0o755)
    text = """
experiment: tiny
server:
  dialect: llama.cpp
  ordinary:
    command: ./serve.sh -m m.gguf --api-key hunter2 --port {port}
  arms:
    one:
      flags: [--spec-type, "a b"]
"""
    server = loaded(folder, text).server
    command = Command.of(server.ordinary, server.directory)
    assert footprint(command, LlamaCpp).files == [folder / "serve.sh", folder / "m.gguf"]
    assert command.value("--api-key") == "hunter2"
    assert server.arms["one"].flags == "--spec-type 'a b'"
    spec = Plan(with_files([folder / "study.yaml"], [])).specs["server_gate"]
    assert "hunter2" not in spec.model_dump_json()
    assert str(folder) not in spec.ingredients.model_dump_json()


def test_later_files_and_then_typed_words_have_the_last_word(folder):
    (folder / "a.yaml").write_text("seed: 1\nthreads: 3\nexperiment: full")
    (folder / "b.yaml").write_text('set: "seed=2 threads=4"')
    (folder / "c.yaml").write_text("# Nothing yet.")
    plan = Plan(with_files(sorted(folder.iterdir()), ["threads=5", "experiment=tiny"]))
    assert plan.overrides == ["seed=2", "threads=5", "experiment=tiny"]
    assert (plan.config.seed, plan.config.threads, plan.config.study.id) == (2, 5, "tiny")


def test_a_typed_setting_changes_what_a_file_added(folder):
    text = "drafters: {mine: {_target_: a.B, depth: 3}}"
    assert loaded(folder, text, "drafters.mine.depth=4").drafters["mine"].arguments == {"depth": 4}


def test_a_heading_with_nothing_under_it_changes_nothing(folder):
    text = "seed: 1\nworkload:\n  # path: log.jsonl\ndrafters:\nserver:\n  arms:\n"
    assert loaded(folder, text) == load_config(["seed=1"])


TEXTS = ["${seed} \\${a b", 'it\'s "so", {port}', "'quoted'", "null", "007", "a\\", "é\n[1]", "???"]


@pytest.mark.parametrize("text", TEXTS)
def test_a_files_text_stays_text_and_so_it_does_in_the_command_that_runs_it_again(folder, text):
    tree = {
        "workload": {
            "rights": text,
            "template_arguments": {"on": text, "all": [{"a": text}, 1e-7]},
        },
        "pilot": {"plan": {"hypothesis": text}},
    }
    config = loaded(folder, json.dumps(tree))
    assert (config.workload.rights, config.pilot.plan.hypothesis) == (text, text)
    assert config.workload.template_arguments == tree["workload"]["template_arguments"]
    assert load_config([word.word for word in with_files([folder / "study.yaml"], [])]) == config


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("sed: 1", "unknown config key sed; did you mean seed?"),
        ("timing: {repeats: many}", "timing.repeats='many'"),
        ("seed: 1\n\nseed: 2", "seed is given a second time in line 3"),
        ("a: 1\n\tb: --api-key hunter2", "line 2, is not valid YAML: indent with spaces"),
        ("workload: {date: 03/02/2026}", "write '03/02/2026' as year-month-day"),
        ("workload: prompts.jsonl", "workload='prompts.jsonl'"),
        ("seed=1", "must hold settings by name"),
        ("- seed: 1", "must hold settings by name"),
        ("seed: 1\n---\nseed: 2", "is not valid YAML"),
        ("a: &a {b: *a}", "refers to itself"),
        ("hydra: {verbose: true}", "unknown config key hydra.verbose"),
        ("seed: 0,1", "seed='0,1'"),
        ("study: {id: caf\N{LATIN SMALL LETTER E WITH ACUTE}}", "save it as UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(folder, text, said):
    with pytest.raises(ConfigError, match=re.escape(said)) as refusal:
        loaded(folder, text, encoding="cp1252")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("command", ["run", "status", "verify", "ui", "compare", "export out"])
def test_every_command_names_a_file_that_is_not_there(folder, capsys, command):
    assert main([*command.split(), "--configfile", "absent.yaml"]) == 1
    assert "--configfile absent.yaml: No such file" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("word", "values"),
    [
        ("seed=0,1,1", ["0", "1"]),
        ("seed=range(1,4)", ["1", "2", "3"]),
        ("costs.contexts=[1,2]", ["[1,2]"]),
        ("costs.contexts=[1,2],[3]", ["[1,2]", "[3]"]),
        ("experiment=glob(*,exclude=[full,*_study])", ["smoke", "tiny"]),
        ("study.id=007,1e3", ["007", "1e3"]),
        ("workload.path='a,b.csv',c d.csv", ["a,b.csv", "c d.csv"]),
        ("workload.path='a,b.csv'", ["'a,b.csv'"]),
        ("server.ordinary.command=x --port {port} -ts 1,1", ["x --port {port} -ts 1,1"]),
    ],
)
def test_a_sweep_has_hydras_syntax(word, values):
    assert swept([word]) == [[f"{word.partition('=')[0]}={value}"] for value in values]


def test_a_sweep_is_every_combination_and_a_bad_one_runs_nothing(folder, capsys):
    assert swept(["a=1,2", "b=3,4"])[1:3] == [["a=1", "b=4"], ["a=2", "b=3"]]
    refusals = {
        "seed=0,x": "seed='x'",
        "seed=interval(0,1)": "no end",
        "seed=range(0,1,0)": "no values",
        "seed=range(999)": "than 100",
    }
    for word, said in refusals.items():
        assert main(["run", "--multirun", "experiment=tiny", word]) == 1
        assert said in capsys.readouterr().err
    assert not (folder.parent / "results").exists()
