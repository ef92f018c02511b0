"""What runs again after a change: the jobs whose keys it changes."""

import importlib
import shutil
from pathlib import Path

import pytest

import draftgate
from draftgate.evidence import source
from draftgate.pipeline import plan as planning
from draftgate.pipeline.plan import Plan
from draftgate.pipeline.status import report_spec

BASELINE = [
    *("workload", "verifier_gate", "cost_table", "target_streams", "draft_sweep"),
    *("baseline_timing", "lookup_baseline"),
]


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A copy that digests are taken from."""
    copy, roots = tmp_path / "package", source._roots
    shutil.copytree(Path(draftgate.__file__).parent, copy, ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.setattr(source, "_roots", lambda top: (copy,) if top == "draftgate" else roots(top))
    return copy


def planned(*overrides):
    return Plan(["experiment=tiny", *overrides])


@pytest.fixture(scope="module")
def before():
    return planned()


def changed(before, after):
    return {name for name, spec in after.specs.items() if before.specs[name].key != spec.key}


def assert_reruns(before, after, *first):
    """Of the baseline's jobs, just these and their readers; and every other reader of theirs."""
    expected = set(first)
    for name, spec in after.specs.items():
        if expected & spec.ingredients.upstream.keys():
            expected.add(name)
    found = changed(before, after)
    assert found >= expected
    assert found & set(BASELINE) == expected & set(BASELINE)


def append(path, text):
    path.write_text(f"{path.read_text()}\n{text}\n")


@pytest.mark.parametrize(
    ("module", "first"),
    [
        ("workloads/split.py", "workload"),
        ("subjects/engine/verifier/verdict.py", "verifier_gate"),
        ("targets/fused/forward.c", "verifier_gate"),
        ("drafters/suffix.py", "draft_sweep"),
        ("subjects/engine/baseline_timing.py", "baseline_timing"),
        ("stats/bootstrap.py", "lookup_baseline"),
        ("pilot/go_no_go.py", "go_no_go"),
    ],
)
def test_an_edit_reruns_the_jobs_that_import_it_and_their_readers(before, package, module, first):
    append(package / module, "edited = 1;")
    assert_reruns(before, planned(), first)


def test_the_interval_method_and_the_thresholds_time_only_the_later_looks_again(before, package):
    append(package / "stats" / "bootstrap.py", "edited = 1")
    after = planned(
        "statistics.resamples=999", "statistics.confidence=0.9", "decision.min_speedup=2.0"
    )
    assert "lookup_baseline" in changed(before, after)
    assert [name for name in changed(before, after) if after.specs[name].timed] == [
        "decision_timing"
    ]


def test_an_edit_to_the_report_reruns_it_alone_and_comments_rerun_nothing(package):
    def report_key(plan):
        return report_spec(plan, plan.store()).key

    before = planned()
    shown = report_key(before)
    for module in (package / "subjects").rglob("*.py"):
        module.write_text(module.read_text().replace('"""', '"""Reworded. ', 1) + "# A remark.\n")
    after = planned()
    assert (changed(before, after), report_key(after)) == (set(), shown)

    for module in (package / "report").rglob("*.py"):
        append(module, "edited = 1")
    after = planned()
    assert changed(before, after) == set()
    assert report_key(after) != shown


@pytest.mark.parametrize(
    ("override", "first"),
    [
        ("seed=1", ["workload"]),
        ("target.dtype=bfloat16", ["verifier_gate"]),
        ("threads=3", ["verifier_gate"]),
        ("machine=other", ["verifier_gate"]),
        ("costs.repeats=9", ["cost_table"]),
        ("decoding.max_new_tokens=9", ["target_streams"]),
        ("drafters.suffix=null", ["draft_sweep"]),
        ("timing.repeats=9", ["baseline_timing"]),
        ("decision.min_speedup=2.0", ["go_no_go"]),
        ("results_dir=other", []),
        ("report.include_private=true", []),
    ],
)
def test_a_setting_reruns_the_jobs_whose_slice_holds_it(before, override, first):
    assert_reruns(before, planned(override), *first)


def test_a_users_drafter_counts_by_its_code_and_what_that_imports():
    Path("mine.py").write_text("import my_helper\nclass Drafter: ...")
    Path("my_helper.py").write_text("WIDTH = 1")
    importlib.invalidate_caches()
    before = planned("+drafters.mine._target_=mine.Drafter")
    Path("my_helper.py").write_text("WIDTH = 2")
    assert_reruns(before, planned("+drafters.mine._target_=mine.Drafter"), "draft_sweep")


def test_a_checkpoint_counts_by_its_content():
    Path("model").mkdir()
    for name in ("config.json", "tokenizer.json", "model.safetensors", "README.md"):
        Path("model", name).write_text("{}")
    before = planned("target.model=model")
    moved = Path("model").rename("moved")
    for name, first in [
        ("README.md", []),
        ("model.safetensors", ["verifier_gate"]),
        ("tokenizer.json", ["workload"]),
    ]:
        append(moved / name, " ")
        assert_reruns(before, planned("target.model=moved"), *first)


def test_prompts_count_by_their_content():
    Path("a.jsonl").write_text('{"prompt": "one"}')
    before = planned("workload.path=a.jsonl")
    moved = Path("a.jsonl").rename("b, c.jsonl")
    assert changed(before, planned(f"workload.path={moved}")) == set()
    append(moved, '{"prompt": "two"}')
    assert_reruns(before, planned(f"workload.path={moved}"), "workload")


def test_a_frozen_plan_is_the_same_on_a_host_that_would_plan_otherwise(tmp_path, monkeypatch):
    plan = planned("threads=null", "study.id=a 'b' $c")
    key, _, value = plan.as_argument(tmp_path / "odd 'name' $x").partition("=")
    assert not set(value) & set(" '$")
    monkeypatch.delattr(planning, "this_machine")
    again = Plan.for_snakemake({key: value})
    assert (again.specs, again.config, again.overrides) == (plan.specs, plan.config, plan.overrides)
    assert again.file_in(tmp_path) == plan.file_in(tmp_path)
