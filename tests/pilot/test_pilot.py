import json
import re
import shlex

import pandas as pd
import pytest
from support.workflow import finished, project  # noqa: F401

import draftgate
from draftgate.errors import ConfigError
from draftgate.evidence.view import Finished
from draftgate.pilot import drafter_pilot
from draftgate.pilot.records import DrafterPilot, PlanLimit, Stopped
from draftgate.pipeline.plan import Plan
from draftgate.settings.load import load_config
from draftgate.settings.study_file import with_files
from draftgate.training.drafting.shards import read_shard

COSTLY = ("teacher_shard", "rollout_shard", "train_codec", "train_drafter")


def costly_keys(*overrides):
    specs = Plan(["experiment=tiny", *overrides]).specs
    return {name: spec.key for name, spec in specs.items() if name.startswith(COSTLY)}


def table(run, job, name):
    return pd.read_parquet(run.attempts(job)[-1] / f"{name}.parquet")


@pytest.mark.parametrize(
    ("variant", "message"),
    [
        ("head_x={base:head,tau:0.1,shape:tree}", "differs in tau and shape"),
        ("head_x={base:head,tau:0.6}", "differs in none"),
        ("head_x={base:head,block_size:2}", "variants.head_x.block_size"),
        ("head_x={base:medusa,tau:0.6}", "base must be one of"),
    ],
)
def test_a_variant_must_change_exactly_one_setting_of_its_base(variant, message):
    with pytest.raises(ConfigError, match=message):
        costly_keys(f"+pilot.variants.{variant}")


def test_adding_arms_trains_no_other_again():
    before = costly_keys()
    after = costly_keys(
        "+pilot.variants.ncm_on_policy={base:ncm,histories:on_policy}",
        "+pilot.variants.ncm_short={base:ncm,block_size:2}",
        "+pilot.variants.head_leaves={base:head,shape:leaf_fill}",
    )
    assert before.items() <= after.items()
    assert after.keys() - before.keys() == {
        *(f"rollout_shard.ncm_on_policy-{index}" for index in range(3)),
        *("train_drafter.ncm_on_policy", "train_codec.ncm_short", "train_drafter.ncm_short"),
    }


@pytest.mark.parametrize(
    "change",
    [
        "+drafters.more._target_=draftgate.PromptLookup",
        "pilot.plan.max_minutes=99",
        "verifier.prompts=2",
        "statistics.resamples=300",
    ],
)
def test_a_change_to_a_gate_or_the_baseline_trains_nothing_again(change):
    assert costly_keys(change) == costly_keys()


def test_more_teacher_shards_keep_the_earlier_ones():
    before, after = costly_keys(), costly_keys("pilot.teacher.shards=5")
    assert all(after[name] == key for name, key in before.items() if name.startswith("teacher"))
    assert after["train_drafter.head"] != before["train_drafter.head"]


def test_the_plan_is_frozen_before_any_teacher_data_or_training(finished):
    plan = finished.evidence("pilot_plan")
    for job in costly_keys():
        evidence = finished.evidence(job)
        assert evidence["gates"]["pilot_plan"]["key"] == plan["key"]
        assert evidence["started"] >= plan["finished"]
        assert "CC0" in evidence["data_rights"] or job.endswith("tune")


@pytest.mark.parametrize("arm", ["eagle", "head", "assistant", "ncm"])
def test_a_trained_drafter_loads_by_its_path_and_changes_no_token(finished, arm):
    target = draftgate.load_target("builtin:tiny")
    path = finished.attempts(f"train_drafter.{arm}")[-1] / "drafter.safetensors"
    result = draftgate.generate(
        target, [0, 70, 80], 20, drafter=draftgate.load_drafter(path, target)
    )
    assert result.tokens == draftgate.generate(target, [0, 70, 80], 20).tokens
    assert sum(one.drafted for one in result.rounds) > 0


def test_live_and_offline_acceptance_agree_on_the_same_positions(finished):
    paired = table(finished, "pilot_quality", "live_against_offline")
    assert set(paired["arm"]) == {"eagle", "head", "assistant", "ncm", "head_tau"}
    assert paired[["accepted", "drafted"]].to_numpy().tolist() == (
        paired[["live_accepted", "live_drafted"]].to_numpy().tolist()
    )


def test_every_base_is_timed_beside_the_controls_and_only_the_finalist_on_all_prompts(finished):
    requests = table(finished, "pilot_timing", "requests").query("condition == 'measured'")
    prompts = requests.groupby("arm")["prompt_id"].nunique()
    finalist = finished.evidence("drafter_pilot")["summary"]["candidate"]
    assert set(prompts[["ordinary", "teacher_ngrams@16", finalist]]) == {12}
    others = prompts.filter(like="pilot_").drop(finalist)
    assert others.tolist() == [8, 8, 8]
    bases = {re.split("[_@]", arm)[1] for arm in [finalist, *others.index]}
    assert bases == {"eagle", "head", "assistant", "ncm"}
    assert prompts.filter(like="lookup").max() >= 8
    assert not any("-on-" in arm for arm in prompts.index)


def test_the_summary_ranks_the_trained_drafters_by_their_paired_gain(finished):
    pilot = Finished(finished.attempts("drafter_pilot")[-1]).manifest.summary_as(DrafterPilot)
    gains = table(finished, "drafter_pilot", "gains")
    pooled = gains.query("stratum == '(all strata)' and subset == 'all'")
    ranked = pooled.sort_values("gain", ascending=False)
    assert list(pilot.gains) == list(pilot.best_of_each_base) == ranked["arm"].tolist()
    assert [own.gain for own in pilot.gains.values()] == ranked["gain"].tolist()


def test_the_curve_is_read_on_the_tune_split_and_each_stratum_gets_a_verdict(finished):
    points = table(finished, "drafter_pilot", "learning")
    jobs = ("train_drafter.head-on-1", "train_drafter.head-on-2", "train_drafter.head")
    assert points["first_draft"].tolist() == [
        finished.evidence(job)["summary"]["tune_first_draft"] for job in jobs
    ]
    swept = set(table(finished, "pilot_sweep", "rounds")["drafter"])
    assert {f"pilot_head_merged_eager{size}" for size in ("-on-1", "-on-2", "")} < swept
    verdicts, training = (
        table(finished, "go_no_go", "training"),
        finished.evidence("go_no_go")["summary"]["training"],
    )
    assert verdicts["stratum"].tolist() == ["continue", "copy", "edit", "(all strata)"]
    assert verdicts.iloc[-1][["verdict", "gain"]].tolist() == [
        training["verdict"],
        training["figures"]["gain"],
    ]
    if finished.evidence("drafter_pilot")["summary"]["trained_arm"].startswith("head"):
        assert verdicts["slope_margin"].iloc[-1] > 0


def test_the_file_that_the_verdict_writes_starts_the_run_that_it_asks_for(project):
    settings = ["seed=0", "pilot.prompts=6"]  # Too few for an interval.
    done = project.draftgate("run", "go_no_go", *settings)
    command = re.search(r"That run starts with:\n  draftgate (.*)", done.stdout + done.stderr)[1]
    config = load_config(with_files([project.work / shlex.split(command)[-1]], []))
    assert (config.study.experiment, config.pilot.prompts) == ("tiny", 12)
    assert (
        "train_drafter"
        not in project.python("-m", "draftgate.cli", *shlex.split(command), "-n").stdout
    )


def test_an_arm_with_a_share_trains_on_that_share_of_the_shards_and_steps():
    specs = Plan(["experiment=tiny", "pilot.assistant.share=0.5", "pilot.bases=[assistant]"]).specs
    own = specs["train_drafter.assistant"].ingredients.settings
    assert (len(own["shards"]), own["recipe"]["steps"]) == (2, 3)
    assert [name for name in specs if name.startswith("train_")] == ["train_drafter.assistant"]


def test_arms_are_screened_offline_with_the_rounds_that_they_take_live(finished):
    rounds, live = (table(finished, "pilot_sweep", name) for name in ("rounds", "paired_rounds"))
    replayed = rounds.query("method == 'replay'")
    assert {name.partition("-on-")[0] for name in replayed["drafter"]} == {
        "pilot_eagle",
        "pilot_head",
        "pilot_head_tau",
        "pilot_assistant",
        "pilot_ncm",
    }
    for arm, own in replayed.groupby("arm"):
        probe = live[live["arm"] == arm]
        same = own[own["prompt_id"] == probe["prompt_id"].iloc[0]]
        counts = ["drafted", "accepted"]
        assert same[counts].to_numpy().tolist() == probe[counts].to_numpy().tolist()


@pytest.mark.parametrize(("factor", "variants"), [("block_size", ["ncm_x"]), (None, [])])
def test_a_stopped_variant_is_named_and_only_a_stopped_base_bars_a_no_go(project, factor, variants):
    (folder,) = project.attempts("train_drafter.head-on-1")
    trained = Finished(folder).manifest  # The sweep has used it, so it keeps its figures.
    stopped = trained.summary | Stopped(limit=PlanLimit.WHOLE).model_dump()
    trained.model_copy(update={"summary": stopped}).write(folder)
    pilot = Finished(project.attempts("drafter_pilot")[-1])
    arms = pilot.ingredients.settings["arms"]
    arms["ncm_x"] = arms["ncm"] | {"factor": factor, "trained_by": "train_drafter.head-on-1"}
    summary = drafter_pilot.derive(pilot).summary
    assert (summary.stopped, summary.stopped_variants) == (not variants, variants)


def test_the_full_pilot_plans_every_variant_that_trains():
    trained = {name for name in costly_keys("pilot=full") if name.startswith("train_drafter.")}
    variants = ["ncm_block_size", "ncm_level_budget", "ncm_on_policy", "ncm_features"]
    assert {f"train_drafter.{name}" for name in [*variants, "head_pre_norm"]} < trained


def test_an_on_policy_shard_is_written_with_the_base_ncm(project):
    variant = "+pilot.variants.ncm_on_policy={base:ncm,histories:on_policy}"
    project.draftgate("run", "rollout_shard.ncm_on_policy-0", variant)
    shard = project.evidence("rollout_shard.ncm_on_policy-0")
    base = project.evidence("train_drafter.ncm")
    assert shard["upstream"]["train_drafter.ncm"]["key"] == base["key"]
    written, plain = (
        read_shard(project.attempts(job)[-1] / "shard.safetensors").streams
        for job in ("rollout_shard.ncm_on_policy-0", "teacher_shard.0")
    )
    assert any(one.by_drafter.any() for one in written)
    assert not any(one.by_drafter.any() for one in plain)


def test_without_room_the_pilot_is_skipped_and_the_decision_is_no_go(project):
    project.snakemake("go_no_go", "--no-hooks", settings=["decision.min_headroom=100"])
    status = project.status("decision.min_headroom=100")["drafter_pilot"]
    assert status["state"] == "skipped"
    assert "below the 100x" in status["reason"]
    training = project.evidence("go_no_go")["summary"]["training"]
    assert (training["verdict"], training["cause"]) == ("no-go", "no_headroom")


def test_a_limit_stops_a_job_and_raising_it_lets_the_job_run(project):
    def shard(*settings):
        settings = ["pilot.teacher.prompts_per_shard=7", *settings]
        code = (
            "import sys; from draftgate.pipeline.outputs import Outputs\n"
            "from draftgate.pipeline.plan import Plan\n"
            "print(Outputs(Plan(sys.argv[1:])).of('teacher_shard.0'))"
        )
        output = project.python("-c", code, "experiment=tiny", *settings).stdout.strip()
        project.snakemake(output, "--no-hooks", settings=settings)
        return json.loads((project.attempts("teacher_shard.0")[-1] / "evidence.json").read_text())

    stopped, finished_ = shard("pilot.plan.max_spend=1e-9"), shard()
    assert (stopped["verdict"], finished_["verdict"]) == ("skipped", "passed")
    assert Stopped(**stopped["summary"]).limit is PlanLimit.WHOLE
    assert stopped["key"] == finished_["key"]
