import pytest
from support.workflow import finished, project  # noqa: F401

from draftgate.errors import DraftgateError
from draftgate.evidence.job import Job
from draftgate.evidence.records import Spec
from draftgate.evidence.view import Finished
from draftgate.measure.load_replay import LoadReplay
from draftgate.pipeline.plan import Plan
from draftgate.subjects.engine import serving_replay

LOAD = ["arrivals", "level"]


@pytest.fixture(scope="module")
def summary(finished):
    return Finished(finished.attempts("serving")[-1])


@pytest.fixture(scope="module")
def replay(summary):
    return summary.upstream("serving_replay")


@pytest.fixture
def job(project):
    """A second attempt of the replay, to be run in this process."""
    (first,) = project.attempts("serving_replay")
    (spec,) = project.results.glob(".jobs/serving_replay.*.json")
    upstream = Finished(first).manifest.upstream
    return Job(first.with_name("2"), Spec.model_validate_json(spec.read_bytes()), upstream)


def test_both_sides_get_the_same_schedule_and_each_goes_first_in_turn(replay):
    served = replay.frame("served").set_index([*LOAD, "repeat", "request"]).sort_index()
    off, on = (served[served["speculation"] == side] for side in (False, True))
    same = ["prompt_id", "max_new_tokens", "status", "tokens"]
    assert off[same].equals(on[same])
    assert off.loc["poisson", "arrival_ms"].equals(on.loc["poisson", "arrival_ms"])
    assert set(served["identity"]) == {"identical"}
    assert off["drafted"].sum() == 0 < on["drafted"].sum()
    firsts = replay.frame("replays").query("place == 0")
    assert firsts.groupby(LOAD)["speculation"].nunique().tolist() == [2, 2, 2]


def test_the_arm_is_the_sweeps_best_and_the_baseline_came_first(replay, summary):
    best = replay.upstream("draft_sweep").manifest.summary["best_free_arm"]
    assert summary.manifest.summary["arm"] == best
    assert list(replay.manifest.gates) == ["lookup_baseline"]


def test_the_summary_accounts_for_every_request_and_every_gap(summary):
    sides = summary.frame("sides").set_index([*LOAD, "speculation"])
    assert len(sides) == 6
    assert (sides[["completed", "cancelled"]] == [10, 2]).all(axis=None)
    samples = summary.frame("latencies").set_index([*LOAD, "speculation", "metric"])["samples"]
    assert (samples.xs("gap", level="metric") == sides["tokens"] - 12).all()
    assert (samples.xs("completion", level="metric") == 10).all()
    assert (sides.xs(False, level="speculation")["burst_share"] == 0).all()
    batches = sides.xs(False, level="speculation").loc["closed_loop", "mean_batch"]
    assert batches[1.0] == 1 < batches[4.0] <= 4


def test_the_report_plots_gain_and_gaps_and_gives_the_findings(finished, summary):
    page = (finished.results / "report/latest/report.md").read_text()
    assert "plots/serving.gain.svg" in page
    assert "plots/serving.gaps.svg" in page
    for limit in summary.manifest.summary["limits"].values():
        assert limit["finding"] in page


def test_an_output_that_speculation_changes_fails_the_stage(job, monkeypatch):
    def spoiled(self, schedule, run=LoadReplay.run):
        replay = run(self, schedule)
        if any(row.drafted for row in replay.requests):
            replay.results[0].tokens[0] ^= 1
        return replay

    monkeypatch.setattr(LoadReplay, "run", spoiled)
    serving_replay.measure(job)
    findings = serving_replay.derive(job)
    assert findings.verdict == "failed"
    assert "6 of 36 outputs differ" in findings.reason
    assert set(job.frame("mismatches")["position"]) == {0}


def test_batches_that_the_gate_did_not_certify_are_not_timed(job, monkeypatch):
    monkeypatch.setattr(serving_replay, "certified_modes", lambda job: ["chain", "tree"])
    with pytest.raises(DraftgateError, match="did not certify batches"):
        serving_replay.measure(job)


def test_timestamps_count_by_their_content_and_a_bad_file_is_refused_at_once(tmp_path):
    def key(name, text):
        (tmp_path / name).write_text(text)
        plan = Plan(["experiment=tiny", f"serving.timestamps.path={tmp_path / name}"])
        return plan.specs["serving_replay"].key

    assert key("a.txt", "1\n2") == key("b, c.txt", "1\n2") != key("a.txt", "1\n3")
    with pytest.raises(DraftgateError, match="line 2"):
        key("a.txt", "1\nsoon")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["serving.arm=lookup@3"], "choose from lookup@2"),
        (["serving.clients=[]", "serving.loads=[]"], "no arrivals"),
        (["serving.clients=[7]"], "as many requests"),
        (["serving.max_batch=1", "serving.max_queue=2"], "at least 4"),
        (["serving.loads=[0]"], "serving.loads"),
        (["serving.clients=[0]"], "serving.clients"),
        (["serving.output_tokens=[1]"], "serving.output_tokens"),
        (["serving.cancel_share=2"], "serving.cancel_share"),
        (["serving.max_batch=0"], "serving.max_batch"),
    ],
)
def test_traffic_that_cannot_be_replayed_is_refused_before_any_work(settings, message):
    with pytest.raises(DraftgateError, match=message):
        Plan(["experiment=tiny", *settings])
