from dataclasses import replace

import pytest
import torch
from torch import nn

from draftgate.errors import ConfigError
from draftgate.training.schedule import Schedule
from draftgate.training.trainer import TrainingAbortedError, train

SCHEDULE = Schedule(25, learning_rate=0.1, warmup_steps=2, evaluate_every=10, time_limit_s=600)


class Regression:
    def __init__(self, scores=()):
        self.model = nn.Sequential(nn.Dropout(0.05), nn.Linear(3, 1))
        nn.init.zeros_(self.model[1].weight)
        nn.init.zeros_(self.model[1].bias)
        self.scores, self.seen = list(scores), []

    def loss(self, step):
        x = torch.randn(16, 3)
        return (self.model(x)[:, 0] - x.sum(1)).square().mean()

    def evaluate(self):
        self.seen.append(self.weights())
        error = (self.model(torch.eye(3)) - 1).abs().max()
        return {"error": error, "score": self.scores.pop(0) if self.scores else torch.rand(())}

    def weights(self):
        return self.model[1].weight.tolist()


def run(path, schedule=SCHEDULE, task=None, seed=0, **options):
    task = task or Regression()
    return task, train(task, schedule, path, seed=seed, identity="regression", **options)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_it_learns_and_reports_at_each_evaluation_and_the_end(tmp_path, capsys, precision):
    _, result = run(tmp_path / "toy", replace(SCHEDULE, precision=precision))
    errors = {point.step: point.value for point in result.curve if point.metric == "error"}
    assert list(errors) == [10, 20, 25]
    assert errors[25] < 0.25
    printed = capsys.readouterr()
    assert "[toy] 25/25" in printed.err
    assert not printed.out


def test_only_the_seed_decides_the_weights(tmp_path):
    before = torch.get_rng_state()
    task = Regression()
    torch.set_rng_state(before)
    first = run(tmp_path / "a", task=task)[0].weights()
    assert torch.equal(torch.get_rng_state(), before)
    assert run(tmp_path / "b", replace(SCHEDULE, evaluate_every=7))[0].weights() == first
    assert run(tmp_path / "c", seed=1)[0].weights() != first


def test_the_time_limit_aborts_until_it_is_raised_and_changes_no_weight(tmp_path):
    for _ in range(2):
        with pytest.raises(TrainingAbortedError, match="at step 1 of 25"):
            run(tmp_path / "a", replace(SCHEDULE, time_limit_s=1e-9))
    (resumed, resumed_run), (whole, whole_run) = run(tmp_path / "a"), run(tmp_path / "b")
    assert resumed.weights() == whole.weights()
    assert resumed_run.curve == whole_run.curve


def test_keep_best_ends_on_the_best_weights_after_a_resume_too(tmp_path):
    task, result = run(tmp_path / "a", task=Regression([0.1, 0.9, 0.5]), keep_best="score")
    assert result.kept_step == 20
    assert task.weights() == task.seen[1] != task.seen[2]
    again, repeated = run(tmp_path / "a", keep_best="score")
    assert (again.weights(), again.seen, repeated) == (task.weights(), [], result)


def test_rate_scales_apply_by_name(tmp_path):
    task, _ = run(tmp_path / "a", rate_scales={"1.weight": 0.0})
    assert task.weights() == [[0, 0, 0]]
    assert task.model[1].bias.any()


def test_the_state_of_another_run_is_refused(tmp_path):
    run(tmp_path / "a")
    with pytest.raises(ConfigError, match="another steps, seed"):
        run(tmp_path / "a", replace(SCHEDULE, steps=30), seed=1)


def test_divergence_aborts(tmp_path):
    with pytest.raises(TrainingAbortedError, match="diverged"):
        run(tmp_path / "a", replace(SCHEDULE, learning_rate=1e30))


@pytest.mark.parametrize("options", [{"keep_best": "typo"}, {"rate_scales": {"typo": 1.0}}])
def test_unknown_names_are_refused(tmp_path, options):
    with pytest.raises(ConfigError, match="typo"):
        run(tmp_path / "a", **options)
