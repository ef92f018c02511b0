import re
from typing import get_args

import pytest

from draftgate.cli import main
from draftgate.errors import ConfigError
from draftgate.settings.decoding import OwnSetting
from draftgate.settings.load import load_config, snakemake_overrides
from draftgate.workloads.records import OwnSettings


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("sed=1", "unknown config key sed; did you mean seed?"),
        ("+timing.extra=1", "unknown config key timing.extra"),
        ("hydra.verbose=true", "unknown config key hydra.verbose"),
        ("seed=abc", "seed='abc'"),
        ("seed=1,2", "seed=1,2 has several values: sweep them with `draftgate run --multirun`"),
        ("seed=${nothing}", "seed: "),
        ("seed=[1", "seed=[1 cannot be parsed"),
        ("seed", "the form KEY=VALUE"),
        ("~results_dir", "results_dir: a value is required"),
        ("+study.prespecified=true", "study.prespecified cannot be set"),
        ("~sed", "unknown config key sed; did you mean seed?"),
        ("drafters.assistant.modle=a", "to add it, write +drafters.assistant.modle="),
        ("costs.contexts.first=1", "costs.contexts.first: "),
        ("pilot=huge", "pilot: there is no 'huge'; choose from full"),
        ("threads=0", "threads=0"),
        ("decoding.temperature=nan", "decoding.temperature=nan"),
        ("target.dtype=int8", "target.dtype='int8'"),
        ("experiment=huge", "there is no 'huge'; choose from"),
    ],
)
def test_an_unknown_key_or_bad_value_is_refused_by_name(override, said):
    with pytest.raises(ConfigError, match=re.escape(said)):
        load_config([override])


@pytest.mark.parametrize(
    "text", ["a b, c=d #1 [é].csv", "007", "'tis", "C:\\it\\'s\\", "${seed} \\${seed}"]
)
def test_free_text_arrives_as_it_was_typed(text):
    keys = ["workload.path", "++results_dir", "+workload.fields.prompt", "responses.field"]
    config = load_config([f"{key}={text}" for key in keys])
    found = {config.workload.path, config.results_dir, config.workload.fields["prompt"]}
    assert found | {config.responses.field} == {text}


def test_set_is_split_as_a_shell_would():
    settings = snakemake_overrides({"set": "a='b c' d=[1,2]"})
    assert [(setting.key, setting.value) for setting in settings] == [("a", "b c"), ("d", [1, 2])]
    for bad in ({"sett": "a=1"}, {"set": {"a": 1}}, {"set": "a='b"}):
        with pytest.raises(ConfigError, match="set"):
            snakemake_overrides(bad)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["verifier-gate"], "unknown target verifier-gate; choose from workload"),
        (["workload", "report"], "give one target"),
        (["--cores", "0"], "--cores must be at least 1"),
        (["--profile", "pbs"], "--profile pbs: give slurm"),
        (["results_dir={a}"], "results_dir: "),
        (["workload.path=absent.jsonl"], "absent.jsonl cannot be read"),
        (["drafters.lookup._target_=draftgate.drafters.lookup.Nope"], "lookup has no Nope"),
    ],
)
def test_a_bad_command_gets_one_line_and_does_no_work(words, said, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["run", "experiment=tiny", *words]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert said in line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("overrides", "given"),
    [
        ([], set()),
        (["experiment=smoke"], set()),
        (["experiment=full"], {"max_tokens"}),
        (["experiment=pilot_study"], {"max_tokens"}),
        (["experiment=large_study", "decoding.temperature=0.0"], {"temperature"}),
        (["decoding={max_new_tokens: 64, top_p: null}"], {"max_tokens", "top_p"}),
    ],
)
def test_a_log_overrides_no_decoding_setting_that_the_experiment_or_the_user_gives(
    overrides, given
):
    decoding = load_config([*overrides, "workload.path=log.jsonl"]).decoding
    assert set(get_args(OwnSetting)) - set(decoding.from_log) == given
    budget = decoding.for_request(OwnSettings(max_tokens=7)).max_tokens
    assert budget == (decoding.max_new_tokens if "max_tokens" in given else 7)
