import json
import shutil
import tarfile

import pytest

from draftgate.evidence.layout import study_name
from draftgate.evidence.redact import redact
from draftgate.pipeline.plan import Plan
from draftgate.settings import declared as declaring
from draftgate.settings import load as loading
from draftgate.settings.declared import declaration, declared, differences
from draftgate.settings.load import load_config
from draftgate.settings.project import PROJECT
from draftgate.settings.study import PRESPECIFIED, defines_study

BUNDLES = sorted((PROJECT / "docs" / "studies").glob("DG-*.tar.*"))
SERVER = ["server.dialect=llama.cpp", "server.ordinary.command=llama-server -m m.gguf"]


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Change a file in a copy of the project's config and data."""
    for part in ("config", "data"):
        shutil.copytree(PROJECT / part, tmp_path / part)
    for module in (loading, declaring):
        monkeypatch.setattr(module, "PROJECT", tmp_path)

    def replace(file, old, new):
        text = (tmp_path / file).read_text()
        assert old in text
        (tmp_path / file).write_text(text.replace(old, new))

    return replace


def standing(*overrides):
    study = load_config(overrides).study
    flags = {"smoke": study.smoke, "prespecified": study.prespecified, "departs": study.departs}
    return "+".join(name for name, holds in flags.items() if holds) or "own"


@pytest.mark.parametrize(("experiment", "study"), PRESPECIFIED.items())
def test_each_experiment_is_still_what_it_declared(experiment, study):
    config = load_config([f"experiment={experiment}"])
    changed = differences(declaration(config), declared(study))
    assert changed == [], f"pin the declared values in config/experiment/{experiment}.yaml"
    assert (config.study.id, config.study.prespecified) == (study, True)


@pytest.mark.parametrize("bundle", BUNDLES, ids=lambda path: path.name)
def test_each_declaration_has_the_settings_that_were_published(bundle):
    study = bundle.name.partition(".")[0]
    with tarfile.open(bundle) as tar:
        members = (file for file in tar if file.name.endswith("/evidence.json"))
        configs = (json.load(tar.extractfile(member))["config"] for member in members)
        # A bundle may also hold runs that follow from its study.
        published = next(one for one in configs if one["study"].get("prespecified", True))
    published["decoding"].pop("logged", None)  # No setting: the plan works it out from the log.
    settings = {key: value for key, value in declared(study).items() if key in published}
    assert settings.keys() >= {*filter(defines_study, published)} - {"server"}
    assert differences(published, redact(settings)) == []  # An export cuts paths.


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], "smoke"),
        (["results_dir=a", "machine=b", "report.include_private=true"], "smoke"),
        (["experiment=smoke", "seed=1"], "smoke"),
        (["experiment=tiny", *SERVER], "smoke"),
        (["study.smoke=true", "seed=1"], "smoke"),
        (SERVER, "own"),
        (["workload.path=log.jsonl"], "own"),
        (["pilot=full"], "own"),
        (["study.smoke=false"], "own"),
        (["study.id=mine", "study.experiment=team"], "own"),
        (
            ["experiment=full", "results_dir=a", "machine=b", "report.include_private=true"],
            "prespecified",
        ),
        (["experiment=full", "seed=0"], "prespecified"),
        (["experiment=llama_study", "server.directory=elsewhere"], "prespecified"),
        (["experiment=full", "seed=1"], "departs"),
        (["experiment=full", "study.id=mine"], "departs"),
        (["experiment=full", "drafters.suffix=null"], "departs"),
        (["experiment=full", "+drafters.lookup.longest=2"], "departs"),
        (["experiment=full", *SERVER], "departs"),
        (["study.id=DG-002"], "departs"),
    ],
)
def test_only_a_run_that_names_a_prespecified_study_can_depart_from_it(overrides, expected):
    assert standing(*overrides) == expected


def test_a_users_study_is_not_named_after_the_smoke_test():
    study = load_config(SERVER).study
    assert (study.id, study.experiment) == ("own", "own")


def test_only_a_departure_has_departures():
    target = "target.model=builtin:tiny"
    assert Plan([target]).departures == []
    assert Plan(["experiment=full", "results_dir=a", target]).departures == [target]


def test_a_new_default_key_leaves_a_study_bound_unless_the_run_changes_it(edit):
    edit("config/config.yaml", "lookup.PromptLookup\n", "lookup.PromptLookup\n    newer: 1\n")
    assert standing("experiment=full") == "prespecified"
    assert standing("experiment=full", "drafters.lookup.newer=2") == "departs"


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("config/config.yaml", "\nseed: 0", "\nseed: 1", "seed"),
        (
            "config/config.yaml",
            "\ndrafters:",
            "\ndrafters:\n  new: {_target_: a.B}",
            "active_drafters",
        ),
        ("config/revisions.yaml", "12", "21", "model_commit"),
        ("data/prompts.jsonl", "12", "21", "texts.prompts.jsonl"),
    ],
)
def test_a_change_to_what_a_study_relied_on_is_a_departure_by_name(edit, file, old, new, named):
    edit(file, old, new)
    config = load_config(["experiment=full"])
    [change] = differences(declaration(config), declared("DG-002"))
    assert (config.study.departs, change.partition("=")[0]) == (True, named)


def test_what_is_set_aside_is_no_part_of_a_studys_name():
    config = load_config([]).model_dump(mode="json")
    assert study_name(config | {"set_aside": ["a"]}) == study_name(config)
