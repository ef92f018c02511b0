import re
import shutil

import pytest

from draftgate.cli import main
from draftgate.errors import ConfigError
from draftgate.settings import load as configuring
from draftgate.settings.load import load_config, snakemake_overrides, study_hash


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
    assert snakemake_overrides({"set": "a='b c' d=[1,2]"}) == ["a=b c", "d=[1,2]"]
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
    ("experiment", "study"),
    [
        ("full", "DG-002"),
        ("pilot_study", "DG-003"),
        ("llama_study", "DG-004"),
        ("large_study", "DG-005"),
    ],
)
def test_a_declared_study_is_the_config_that_its_id_is_bound_to(
    experiment, study, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "spec_bench.jsonl").touch()
    config = load_config([f"experiment={experiment}"])
    assert config.study.prespecified, f"config/studies.yaml would need {study_hash(config)}"
    assert config.study.id == study


def test_the_full_study_keeps_its_declared_thresholds():
    config = load_config(["experiment=full"])
    decision, plan = config.decision, config.pilot.plan
    assert (decision.min_speedup, decision.min_headroom, decision.max_contention) == (
        1.05,
        1.25,
        0.25,
    )
    assert (plan.min_gain, plan.steep_rise, plan.min_reconstruction) == (1.1, 0.02, 0.95)


@pytest.mark.parametrize(
    ("overrides", "departs"),
    [
        (["experiment=full", "results_dir=a", "machine=b", "report.include_private=true"], False),
        (["experiment=full", "seed=0"], False),
        (["experiment=full", "seed=1"], True),
        (["experiment=full", "study.id=mine"], True),
        (["experiment=full", "drafters.suffix=null"], True),
        (["study.smoke=false"], True),
        (["study.smoke=false", "study.id=DG-002", "study.experiment=full"], True),
    ],
)
def test_any_other_config_is_labelled_a_departure(overrides, departs):
    study = load_config(overrides).study
    assert (study.departs, study.label.startswith("DEPARTURE")) == (departs, departs)


@pytest.mark.parametrize("file", ["data/prompts.jsonl", "config/revisions.yaml"])
def test_other_prompts_or_another_commit_of_the_model_are_a_departure(tmp_path, monkeypatch, file):
    for part in ("config", "data"):
        shutil.copytree(configuring.PROJECT / part, tmp_path / part)
    monkeypatch.setattr(configuring, "PROJECT", tmp_path)
    assert load_config(["experiment=full"]).study.prespecified
    (tmp_path / file).write_text((tmp_path / file).read_text().replace("12", "21"))
    assert load_config(["experiment=full"]).study.departs
