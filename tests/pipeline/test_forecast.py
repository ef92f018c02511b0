import json
from pathlib import Path

import pytest
from support.workflow import finished  # noqa: F401

from draftgate.host.probe import Pace
from draftgate.pipeline import forecast as forecasting
from draftgate.pipeline.agenda import Agenda
from draftgate.pipeline.durations import Durations
from draftgate.pipeline.forecast import expected_seconds, forecast
from draftgate.pipeline.plan import Plan
from draftgate.pipeline.sizes import model_size

SMOLLM2 = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
SMOLLM2 |= {"num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49152}


@pytest.fixture(autouse=True)
def _steady(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(forecasting, "probe", lambda: Pace(bytes_per_s=2e10, flops=1e11))


def plan_for(config, *overrides):
    Path("model").mkdir(exist_ok=True)
    Path("model", "config.json").write_text(json.dumps(config))
    return Plan(["target.model=model", *overrides])


@pytest.mark.parametrize(
    ("config", "parameters"),
    [
        (SMOLLM2, 134.5e6),
        ({"text_config": SMOLLM2}, 134.5e6),
        ({"n_embd": 768, "n_layer": 12, "vocab_size": 50257}, 124e6),
    ],
)
def test_a_models_size_follows_from_its_config(config, parameters):
    target = plan_for(config).specs["verifier_gate"].inputs["target"]
    assert model_size(target).parameters == pytest.approx(parameters, rel=0.01)


def test_every_rule_that_runs_a_model_has_a_formula():
    specs = Plan(["experiment=tiny", "pilot=full"]).specs
    heavy = {name for name, spec in specs.items() if "torch" in spec.ingredients.libraries}
    assert {name for name in heavy if not hasattr(Durations, name.partition(".")[0])} == set()


def test_the_forecast_grows_with_the_model_and_with_the_work():
    def timing_s(config, *overrides):
        return expected_seconds(plan_for(config, *overrides), ["baseline_timing"])[0].popitem()[1]

    usual = timing_s(SMOLLM2)
    assert timing_s(SMOLLM2 | {"num_hidden_layers": 300}) > 5 * usual
    assert timing_s(SMOLLM2, "timing.documents=16") > 1.3 * usual


def test_only_the_stages_that_a_target_needs_are_listed():
    text = forecast(Agenda(plan_for(SMOLLM2), ["serving_decision"]))
    stages = [line.split()[0] for line in text.split("\n\n")[0].splitlines()[2:]]
    assert stages == [
        *("workload", "verifier_gate", "lookup_baseline", "serving_decision", "report", "total")
    ]


@pytest.mark.parametrize("model", [SMOLLM2, {}])
def test_a_departure_is_announced_before_the_work(model):
    text = forecast(Agenda(plan_for(model, "experiment=full"), ["workload"]))
    assert text.endswith("departs from the prespecified study: target.model=model\n")


def test_a_model_of_unknown_size_gets_a_reason_and_no_figure():
    assert forecast(Agenda(plan_for({}))).endswith("does not give its size\n")


def test_finished_jobs_are_left_out_and_set_the_pace_of_their_rule(finished):
    plan = Plan(["experiment=tiny", f"results_dir={finished.results}"])
    assert forecast(Agenda(plan, ["protocol"])) == "Nothing needs to be measured."
    assert Agenda(plan, ["serving_decision"], {"load_check"}).jobs == [
        "load_check",
        "serving_decision",
    ]
    seconds, basis = expected_seconds(plan, ["cost_table"])
    assert basis.startswith("earlier runs")
    assert 0 < seconds["cost_table"] - finished.evidence("cost_table")["seconds"] < 3


@pytest.mark.parametrize(("target", "plans"), [("workload", False), ("serving_decision", True)])
def test_a_servers_plan_is_promised_only_if_its_gate_is_to_run(target, plans):
    plan = Plan(["server.dialect=llama.cpp", "server.ordinary.command=true"])
    assert ("The plan follows" in forecast(Agenda(plan, [target]))) == plans
