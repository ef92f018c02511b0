import json

import pandas as pd
import pytest
from support.workflow import finished, fresh, project  # noqa: F401

from draftgate.cli import main
from draftgate.evidence.view import Finished
from draftgate.stats.acceptance import acceptance
from draftgate.stats.runs import Runs
from draftgate.study.reading import measured_runs
from draftgate.subjects.engine.prediction import CostModel, FittedCosts
from draftgate.workloads.records import Prompt
from draftgate.workloads.responses import read_responses


def table(run, job, name):
    return pd.read_parquet(run.attempts(job)[-1] / f"{name}.parquet")


def test_pairs_run_on_every_prompt_and_controls_on_a_subsample_with_cold_calls_apart(finished):
    requests, prompts = (
        table(finished, "baseline_timing", "requests"),
        table(finished, "workload", "prompts"),
    )
    measured = requests[requests["condition"] == "measured"]
    counts = measured.query("repeat == 0 and subsample").groupby("arm").size()
    arms = ["ordinary", "no_proposal", "lookup@2", "lookup@4", "lookup@8", "lookup@16"]
    assert (counts["generate"], set(counts[arms])) == (2, {8})
    turns = measured.groupby(["subsample", "repeat", "prompt_id"]).size()
    assert (turns[False, 0].tolist(), turns[True, 1].tolist()) == ([2] * 16, [2] * 8)
    firsts = measured.query("not subsample and place == 0")
    assert 6 <= (firsts["arm"] == "ordinary").sum() <= 10
    split = prompts.set_index("prompt_id")["split"]
    assert set(split[measured["prompt_id"]]) == {"test"}
    assert set(split[requests.query("condition != 'measured'")["prompt_id"]]) == {"tune"}
    assert set(requests.query("condition == 'cold'")["arm"]) == set(requests["arm"])


def test_each_output_says_which_check_it_got(finished):
    measured = table(finished, "baseline_timing", "requests").query("condition == 'measured'")
    generated = measured["prompt_id"].isin(measured.query("arm == 'generate'")["prompt_id"])
    by_reference = generated.map({True: "generate", False: "forward"})
    by_ordinary = (measured["arm"] == "ordinary").map({True: "none", False: "ordinary"})
    wanted = by_reference.where(measured["subsample"], by_ordinary)
    assert (measured["check"] == wanted)[measured["arm"] != "generate"].all()
    assert set(measured["check"]) == {"generate", "forward", "ordinary", "none"}
    assert "checked by one forward" in finished.evidence("baseline_timing")["summary"]["claim"]


def test_each_prediction_is_frozen_with_an_interval(finished):
    for job in ("draft_sweep", "pilot_sweep"):
        rows = table(finished, job, "predictions")
        assert rows.eval("predicted_low < predicted_speedup < predicted_high").all()
    assert table(finished, "draft_sweep", "ceilings").eval("headroom_low < headroom").all()


def test_rounds_outputs_and_requests_tell_the_same_story(finished):
    requests, rounds, outputs = (
        table(finished, "baseline_timing", name) for name in ("requests", "rounds", "outputs")
    )
    tokens = requests.set_index("request")["output_tokens"]
    after_prefill = rounds.groupby("request")["committed"].sum().reindex(tokens.index, fill_value=0)
    assert (after_prefill + 1).tolist() == tokens.tolist() == outputs["tokens"].map(len).tolist()
    assert (outputs["tokens"].map(tuple).groupby(outputs["prompt_id"]).nunique() == 1).all()
    times = rounds[["propose_ms", "verify_ms", "state_ms", "at_ms"]]
    assert times.equals(times.round(3))  # Finer digits would double a bundle.


def test_the_finalist_is_the_tune_split_s_choice_and_its_speed_up_is_pooled(finished):
    arms = table(finished, "lookup_baseline", "arms")
    (row,) = arms.query("stratum == 'copy' and subset == 'all' and finalist").itertuples()
    (chosen,) = (
        table(finished, "draft_sweep", "predictions")
        .query("stratum == 'copy' and rank == 1")
        .itertuples()
    )
    assert (row.arm, row.predicted_speedup) == (chosen.arm, chosen.predicted_speedup)
    requests = table(finished, "baseline_timing", "requests")
    spent = (
        requests.query("stratum == 'copy' and condition == 'measured'")
        .groupby(["arm", "prompt_id"])["total_ms"]
        .mean()
        .groupby("arm")
        .sum()
    )
    assert row.speedup == pytest.approx(spent["ordinary"] / spent[row.arm])
    assert row.low <= row.speedup <= row.high


def test_a_repriced_speed_up_follows_the_live_costs_and_the_test_rounds(finished):
    passes = table(finished, "cost_table", "passes").query("batch == 1")
    model = CostModel(passes.assign(verify_ms=1.0 + passes["rows"], state_ms=0.0))
    runs = measured_runs(Finished(finished.attempts("baseline_timing")[-1]))
    slower = runs.rounds.assign(verify_ms=3 * (2.0 + runs.rounds["drafted"]), state_ms=0.0)
    costs, own = FittedCosts.of_runs(model, Runs(runs.requests, slower)), runs.of_arm("lookup@4")
    rounds = own.once().rounds
    spent_ms = (3 * (2.0 + rounds["drafted"]) + rounds["propose_ms"]).sum()
    assert costs.reprice(own).repriced_decode_speedup == pytest.approx(
        6.0 * rounds["committed"].sum() / spent_ms
    )
    arms = table(finished, "lookup_baseline", "arms")
    assert arms["repriced_speedup"].notna().tolist() == (arms["drafted"] > 0).tolist()


def test_a_timed_output_that_differs_from_generate_fails_the_stage(project):
    project.append(
        "subjects/engine/baseline_timing.py",
        "from draftgate.decoding import request\n"
        "request.argmax = lambda logits: int(logits.argmin())",
    )
    done = project.snakemake(
        "lookup_baseline", "--no-hooks", settings=["timing.repeats=1"], check=False
    )
    assert done.returncode
    evidence = project.evidence("baseline_timing")
    assert evidence["verdict"] == "failed"
    assert (
        len(table(project, "baseline_timing", "mismatches"))
        == evidence["summary"]["mismatches"]
        > 0
    )


def test_kernels_that_the_gate_did_not_certify_are_not_timed(project, monkeypatch):
    monkeypatch.setenv("CC", "/nonexistent")
    done = project.snakemake("cost_table", "--no-hooks", settings=["costs.repeats=1"], check=False)
    assert done.returncode
    assert "verifier_gate certified kernels='native" in done.stderr


def test_an_over_long_prompt_is_refused_by_name_or_skipped_and_counted(fresh):
    lines = [
        {"question_id": n, "category": "qa", "turns": [f"What is {n} and {n}?"]} for n in range(8)
    ]
    lines.append({"question_id": "long", "category": "essay", "turns": ["word " * 100]})
    (fresh.work / "mine.jsonl").write_text("\n".join(map(json.dumps, lines)))
    settings = ["workload.path=mine.jsonl", "workload.max_prompt_tokens=99"]
    refused = fresh.snakemake("workload", "--no-hooks", settings=settings, check=False)
    assert "prompt 'long' has" in refused.stderr
    fresh.snakemake("workload", "--no-hooks", settings=[*settings, "workload.overlong=skip"])
    assert fresh.evidence("workload")["summary"]["skipped_overlong"] == 1
    assert table(fresh, "workload", "prompts")["document"].str.fullmatch(r"document-\d").all()


def test_our_own_tables_are_inputs_to_advise(finished, capsys):
    rounds = finished.attempts("baseline_timing")[-1] / "rounds.parquet"
    costs = finished.attempts("cost_table")[-1] / "costs.parquet"
    files = ["--rounds", str(rounds), "--costs", str(costs)]
    assert main(["advise", *files, "--arm", "lookup@4", "--json"]) == 0
    row = acceptance(pd.read_parquet(rounds).query("arm == 'lookup@4' and condition == 'measured'"))
    advice = json.loads(capsys.readouterr().out)
    assert (advice["hit_rate"], advice["tokens_per_pass"]) == (row.hit_rate, row.tokens_per_pass)


def test_a_user_s_drafter_joins_by_config_and_one_that_remembers_is_refused(project):
    (project.work / "mine.py").write_text(
        "class Memory:\n"
        "    seen = {}\n"
        "    def propose(self, history, limit):\n"
        "        self.seen[tuple(history[:-1])] = history[-1]\n"
        "        return [self.seen[tuple(history)]] if tuple(history) in self.seen else []\n"
    )
    settings = ["+drafters.mine._target_=mine.Memory", "+drafters.mine.caps=[1]"]
    settings += ["timing.every_cap=[mine]"]
    assert project.snakemake(
        "lookup_baseline", "--no-hooks", settings=settings, check=False
    ).returncode
    assert "mine@1" in set(table(project, "draft_sweep", "predictions")["arm"])
    assert "mine@1 drafted differently" in project.evidence("baseline_timing")["reason"]


@pytest.mark.parametrize(
    ("column", "fields", "expected"),
    [
        ("prompt", {}, (["Somehow."], 1)),
        ("asked", {"prompt": "asked"}, (["Somehow."], 1)),
        ("asked", {}, (["Because.", "Somehow."], None)),
    ],
)
def test_logged_answers_to_held_out_prompts_are_left_out(tmp_path, column, fields, expected):
    (path := tmp_path / "log.csv").write_text(f"{column},response\nWhy?,Because.\nHow?,Somehow.\n")
    held_out = [Prompt("1", None, [{"role": "user", "content": "why?"}], "d")]
    assert read_responses(path, "response", held_out, fields) == expected
