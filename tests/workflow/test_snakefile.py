import re

from support.workflow import TINY

from draftgate.pipeline.plan import Plan
from draftgate.pipeline.rules import rule_edges


def resources_by_rule(dry_run):
    found = re.findall(r"^(?:local)?rule (\w+):\n(?:    .*\n)*?    resources: (.*)", dry_run, re.M)
    return {rule: dict(re.findall(r"(\w+)=([^,]*)", line)) for rule, line in found}


def test_every_rule_has_resources_and_reading_it_all_loads_no_heavy_library(fresh, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = fresh.snakemake("protocol", "--dry-run")
    loaded = set(re.findall(r"^import time:.*\| +(\w+)", done.stderr, re.MULTILINE))
    assert "hydra" in loaded
    assert not loaded & {"torch", "mlflow", "transformers", "matplotlib"}
    assert not fresh.results.exists()

    rules = resources_by_rule(done.stdout)
    del rules["protocol"]  # It only names others.
    assert all(int(one["runtime"]) > 0 and int(one["mem_mb"]) > 0 for one in rules.values())
    specs = Plan([TINY]).specs
    timed = {name.partition(".")[0] for name, spec in specs.items() if spec.timed}
    exclusive = {rule for rule, one in rules.items() if one.get("slurm_extra") == "--exclusive"}
    assert exclusive == timed & rules.keys() >= {"baseline_timing"}


def test_a_users_resources_come_first_and_odd_values_arrive_whole(fresh):
    done = fresh.snakemake(
        *("lookup_baseline", "--dry-run", "--set-resources", "cost_table:runtime=7"),
        *("--default-resources", "mem_mb=123", "slurm_extra='--nice=5'"),
        settings=["results_dir=run #1: a, b"],
    )
    own = resources_by_rule(done.stdout)["cost_table"]
    assert (own["runtime"], own["mem_mb"]) == ("7", "123")
    assert own["slurm_extra"] == "--nice=5 --exclusive"
    assert "output: run #1: a, b/workload/" in done.stdout


def test_a_mistyped_config_key_is_refused_before_any_work(fresh):
    snakefile = str(fresh.code / "Snakefile")
    words = ("-m", "snakemake", "-c1", "-s", snakefile, "--config", f"sett={TINY}")
    done = fresh.python(*words, check=False)
    assert done.returncode
    assert "unknown Snakemake config key sett" in done.stderr
    assert not fresh.results.exists()


def test_snakemakes_lint_finds_nothing_but_the_want_of_an_environment_for_each_rule(fresh):
    """That does not apply: a job refuses other libraries than those that its key was made with."""
    found = fresh.snakemake("--lint", "text", check=False).stderr
    titles = set(re.findall(r"^ +\* (.*):$", found, re.MULTILINE))
    assert titles == {"Specify a conda environment or container for each rule."}


def test_each_rule_names_exactly_what_its_jobs_read_in_some_study(tmp_path):
    (file := tmp_path / "any.txt").write_text("0\n1\n")
    paths = (
        "workload",
        "responses",
        "pilot.teacher",
        "prefix_cache.checkpoint",
        "serving.timestamps",
    )
    studies = [
        [],
        ["subject=support.parrot.Parrot"],
        [*(f"{key}.path={file}" for key in paths), "pilot=variants", "decoding.temperature=1"],
        ["drafters.assistant.model=builtin:tiny"],
        [f"workload.path={file}", "pilot=variants"],
        ["server.dialect=llama.cpp", "server.ordinary.command=true"],
        ["server.dialect=llama.cpp", "server.ordinary.command=true", "server.local_tokenizer=true"],
    ]
    needed = {}
    for settings in studies:
        for name, spec in Plan([TINY, f"results_dir={tmp_path}", *settings]).specs.items():
            own = needed.setdefault(name.partition(".")[0], (set(), set()))
            for rules, jobs in zip(own, (spec.ingredients.upstream, spec.gates), strict=True):
                rules.update(job.partition(".")[0] for job in jobs)

    assert needed == {rule: ({*one.reads}, {*one.gates}) for rule, one in rule_edges().items()}
