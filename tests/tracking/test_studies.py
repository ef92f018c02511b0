"""What MLflow says of a study as a whole, on results that a release wrote."""

import json
import math
import shutil
import tarfile
from pathlib import Path

import pytest
from support.tracked import NOTE, artifacts, client_of, runs_of

from draftgate.evidence.attempts import Inspector
from draftgate.evidence.starts import Start
from draftgate.report.studies import read_studies
from draftgate.tracking.entries import read_entries
from draftgate.tracking.refresh import refresh_index, studies_page
from draftgate.tracking.wanted import wanted_runs

pytestmark = pytest.mark.slow

PUBLISHED = Path(__file__).parents[2] / "docs" / "studies"
SHOWN = 17  # Letters of a run's name, in MLflow's own view.


def unpacked(name, folder):
    with tarfile.open(PUBLISHED / name) as tar:
        tar.extractall(folder, filter="data")
    return folder / "draftgate-bundle"


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    root = unpacked("DG-004.tar.gz", tmp_path_factory.mktemp("llama"))
    refresh_index(root, include_private=False)
    return root


@pytest.fixture(scope="module")
def pilot(tmp_path_factory):
    """The runs that a study with every stage should have, without the time to log them."""
    inspector = Inspector(unpacked("DG-002.tar.xz", tmp_path_factory.mktemp("pilot")))
    return wanted_runs(read_entries(inspector, include_private=False), read_studies(inspector))


def engine_study(root):
    refresh_index(root, include_private=False)
    [study] = runs_of(root, "tags.job = 'study' and tags.study = 'engine'")
    return study


def view(root, name):
    """The runs that the UI lists, in its order."""
    client = client_of(root)
    experiment = client.get_experiment(runs_of(root)[0].info.experiment_id)
    saved = json.loads(experiment.tags[f"mlflow.sharedViewState.draftgate-{name}"])
    state = json.loads(saved["state"])
    assert state["orderByKey"] != "attributes.start_time"  # The UI would list their parents.
    order = [f"{state['orderByKey']} DESC"]
    return client.search_runs([experiment.experiment_id], state["searchFilter"], order_by=order)


def test_a_server_study_has_its_servers_settings_and_none_of_our_engine(llama):
    [study] = view(llama, "studies")
    assert "viewStateShareKey=draftgate-studies" in studies_page(llama)
    assert study.data.params["server.dialect"] == "llama.cpp"
    assert not [name for name in study.data.params if name.startswith(("target.", "drafters."))]
    assert "llama.cpp" in study.data.tags["subject"]


def test_flags_are_a_parameter_and_stand_apart_from_the_prose(llama):
    [study], arms = view(llama, "studies"), view(llama, "arms")
    [decided] = runs_of(llama, "tags.job = 'serving_decision'")
    [timed] = (run for run in arms if "speedup" in run.data.metrics)
    flags = timed.data.params["flags"]
    assert flags.startswith("--spec")
    assert study.data.tags["flags"] == decided.data.params["flags"] == flags
    assert len({run.data.params["flags"] for run in arms}) == len(arms) - 1 > 1
    for run in (study, decided, timed):
        [line] = (line for line in run.data.tags[NOTE].splitlines() if flags in line)
        assert line.startswith("    ")
        assert line.endswith(flags)


def test_trained_drafters_rank_by_their_paired_gain_and_have_no_speedup_to_rank_by(pilot):
    def figures(job):
        [run] = (run for run in pilot if run.tags["job"] == job)
        [arm] = (one for one in pilot if one.name.endswith(f"/{run.tags['timed_as']}"))
        return [{point.name: point.value for point in one.metrics} for one in (run, arm)]

    head, head_arm = figures("train_drafter.head")
    eagle, eagle_arm = figures("train_drafter.eagle")
    assert head_arm["prompts"] != eagle_arm["prompts"]
    assert head_arm["speedup"] > eagle_arm["speedup"]
    assert head["gain_over_best_free"] < eagle["gain_over_best_free"]
    assert "speedup" not in head | eagle


def test_an_arm_that_was_timed_on_only_some_strata_has_a_run_with_their_figures(pilot):
    arms = [run for run in pilot if run.params.get("measured_in") == "lookup_baseline"]
    partial = [run for run in arms if len(run.params["strata"].split(", ")) < 4]
    assert partial
    for run in partial:
        names = {point.name for point in run.metrics if point.name.endswith("speedup")}
        assert names == {f"stratum/{one}/speedup" for one in run.params["strata"].split(", ")}


def test_the_names_of_two_jobs_differ_before_the_ui_cuts_them(pilot):
    titles = [run.title for run in pilot if "key" in run.tags and run.tags["state"] == "passed"]
    assert len(titles) > 40
    cut = [title[:SHOWN] for title in titles]
    assert not [title for title in titles if cut.count(title[:SHOWN]) > 1]


def test_a_damaged_study_has_failed_and_serves_no_report_until_it_is_mended(released):
    [table] = released.glob("baseline_timing/*/1/rounds.parquet")
    whole = table.read_bytes()
    table.write_bytes(whole + b"x")
    study = engine_study(released)
    assert (study.info.status, study.data.tags["state"]) == ("FAILED", "damaged")
    assert study.info.run_name.startswith("damaged: ")
    assert math.isnan(study.data.metrics["speedup"])
    own = runs_of(released, "tags.study = 'engine'")
    assert not [name for run in own for name in artifacts(run) if name.startswith("pages/")]
    assert not [run for run in own if run.data.tags.get("serve") == "off"]
    assert not [run for run in view(released, "arms") if run.data.tags["study"] == "engine"]

    table.write_bytes(whole)
    study = engine_study(released)
    assert (study.info.status, study.data.tags["serve"]) == ("FINISHED", "off")
    assert "pages/report.html" in artifacts(study)


def test_a_study_whose_second_timing_was_interrupted_is_not_finished(released):
    [first] = released.glob("baseline_timing/*/1")
    manifest = json.loads((first / "evidence.json").read_text())
    (released / ".jobs").mkdir()
    spec = released / ".jobs" / f"baseline_timing.{manifest['key']}.done.json"
    spec.write_text(json.dumps({"config": manifest["config"]}))
    Start(at="2099-01-01T00:00:00+00:00", upstream={}).write(first.with_name("2"), 1)
    study = engine_study(released)
    assert (study.info.status, study.data.tags["state"]) == ("KILLED", "unfinished")
    assert not artifacts(study)
    assert "has not run" not in study.data.tags[NOTE]


def test_a_study_whose_evidence_is_removed_loses_its_verdicts_and_its_report(released):
    refresh_index(released, include_private=False)
    for folder in released.iterdir():
        if folder.name != "mlflow":
            shutil.rmtree(folder)
    study = engine_study(released)
    assert (study.info.status, study.data.tags["state"]) == ("KILLED", "gone")
    assert not study.data.tags.keys() & {"correct", "serve", "train"}
    assert "serve" not in study.info.run_name
    assert not artifacts(study)
