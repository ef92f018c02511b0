"""Results that a release wrote, which every later one must open. Never make a fixture again."""

import json
import tarfile
from pathlib import Path

import pytest
import torch
from hydra.utils import get_object
from support.reported import sources_of
from support.tracked import NOTE, PARENT, by_attempt, client_of, runs_of

import draftgate
from draftgate.cli import main
from draftgate.evidence.bundle import export
from draftgate.evidence.verify import verify
from draftgate.evidence.view import Finished
from draftgate.ncm.checkpoint import load_model
from draftgate.ncm.generator import Prefix
from draftgate.pipeline.plan import Plan
from draftgate.pipeline.publish import refresh_report
from draftgate.report import plots
from draftgate.report.blocks import Drawing
from draftgate.report.markdown import to_markdown
from draftgate.report.pages import build
from draftgate.report.standings import standings
from draftgate.settings.load import load_config
from draftgate.stats.bootstrap import Bootstrap
from draftgate.study.verdicts import Decision
from draftgate.tracking.refresh import refresh_index

FORMAT_1 = Path(__file__).with_name("format_1.tar.xz")  # `protocol` at `experiment=tiny`
OPEN = "inconclusive"
STORED = {  # By study: is it correct, and the verdicts by stratum, for all traffic and under load.
    "tiny": ("identical", ["off"] * 3, None, "not checked"),
    "engine": ("identical", ["off"] * 3, None, "off"),
    "server": ("identical", ["on"] * 3, "on", OPEN),
    "DG-002": ("identical", ["on"] * 4, None, OPEN),
    "DG-003": ("identical", [OPEN] * 4, None, "not checked"),
    "DG-004": ("rounding", [OPEN, "off", OPEN, OPEN, "off", OPEN], OPEN, "off"),
    "DG-005": ("identical", ["on"] * 2, None, OPEN),
}


@pytest.fixture
def results(tmp_path):
    with tarfile.open(FORMAT_1) as tar:
        tar.extractall(tmp_path, filter="data")
    return tmp_path / "results"


def attempts(results):
    return sorted(path.parent for path in results.glob("*/*/*/evidence.json"))


def only(results, job):
    [folder] = results.glob(f"{job}/*/1")
    return Finished(folder)


def test_what_a_release_wrote_verifies_and_todays_rule_does_not_judge_it(released):
    audit = verify(released)
    assert (audit.attempts, audit.rederived, audit.faults) == (len(attempts(released)), 0, [])


def test_what_a_release_wrote_shows_its_stored_verdicts(released, capsys):
    assert main(["compare", "--json", f"results_dir={released}"]) == 0
    shown = json.loads(capsys.readouterr().out)["studies"]
    assert shown
    for run in map(Finished, attempts(released)):
        if run.manifest.job in ("serving_decision", "go_no_go"):
            decision, name = run.manifest.summary_as(Decision), run.manifest.study_id
            verdicts = [row.verdict for row in decision.serving]
            overall = decision.overall and decision.overall.verdict
            assert (decision.correct, verdicts, overall, decision.load.verdict) == STORED[name]
            [study] = (one for one in shown if one["name"].startswith(name))
            figures = {row["stratum"]: (row["verdict"], row["speedup"]) for row in study["serving"]}
            for row in json.loads((run.folder / "evidence.json").read_text())["summary"]["serving"]:
                assert figures[row["stratum"]] == (row["verdict"], row["speedup"])


def test_a_study_of_format_2_verifies_and_shows_its_stored_verdict(tmp_path, capsys):
    with tarfile.open(FORMAT_1.with_name("format_2.tar.xz")) as tar:  # A server study, with MLflow.
        tar.extractall(tmp_path, filter="data")
    results = tmp_path / "results"
    assert verify(results).faults == []
    assert main(["compare", "--json", f"results_dir={results}"]) == 0
    [study] = json.loads(capsys.readouterr().out)["studies"]
    decision = only(results, Decision.JOB).manifest.summary_as(Decision)
    assert (decision.arm, decision.overall.verdict) == ("fast", "on")
    assert (decision.arms["wrong"], study["verdict"]["serve"]) == ("fault", "on")


def test_a_changed_byte_of_format_1_is_found(results):
    [table] = results.glob("baseline_timing/*/1/rounds.parquet")
    data = bytearray(table.read_bytes())
    data[len(data) // 2] ^= 1
    table.write_bytes(data)
    assert any("rounds.parquet" in fault for fault in verify(results).faults)


def test_every_table_that_a_release_wrote_opens_with_all_its_rows(released):
    rows = [
        (len(run.frame(file.removesuffix(".parquet"))), output.rows)
        for run in map(Finished, attempts(released))
        for file, output in run.manifest.outputs.items()
        if file.endswith(".parquet") and (run.folder / file).exists()
    ]
    assert rows
    assert all(read == recorded for read, recorded in rows)


def test_a_timed_run_of_format_1_reaches_the_leaderboard_with_its_own_figures(results):
    found = standings(only(results, "pilot_timing"), Bootstrap(0.95, 50, 0))
    rows = {row.drafter: row for row in found}
    arms = only(results, "drafter_pilot").frame("arms").query("stratum == '(all strata)'")
    recorded = arms.drop_duplicates("arm").set_index("arm")["speedup"]
    for name, tau in {"pilot_head": 0.6, "pilot_head_tau": 0.0}.items():
        assert rows[name].speedup.value == pytest.approx(recorded[f"{name}@4"])
        assert rows[name].tau == tau


@pytest.mark.parametrize(
    ("arm", "tokens", "confidence"),
    [
        ("head", [145, 10], 0.09842),
        ("assistant", [131, 173], 0.01321),
        ("ncm", [222, 222], 0.02216),
    ],
)
def test_a_drafter_of_format_1_drafts_what_it_did(results, monkeypatch, arm, tokens, confidence):
    path = only(results, f"train_drafter.{arm}").folder / "drafter.safetensors"
    target = draftgate.load_target("builtin:tiny")
    drafter = draftgate.load_drafter(path, target)
    proposer, drafts = drafter.start([5, 6, 7]), []
    propose = proposer.propose

    def spy(history, limit):
        drafts.append(propose(history, limit))
        return drafts[-1]

    monkeypatch.setattr(proposer, "propose", spy)
    monkeypatch.setattr(drafter, "start", lambda *_: proposer)
    draftgate.generate(target, [5, 6, 7], 6, drafter=drafter, max_draft=2)
    assert list(drafts[0].tokens) == tokens
    assert drafts[0].confidences[0] == pytest.approx(confidence, rel=1e-3)


def test_a_next_concept_model_of_format_1_gives_the_answers_that_it_gave(results):
    model = load_model(only(results, "prefix_cache_training").folder / "model.safetensors")
    boards = only(results, "prefix_cache_quality").frame("boards").query("path == 'cached'")[:4]
    puzzles, answers = ([row.tolist() for row in boards[name]] for name in ("puzzle", "tokens"))
    assert model.generate(Prefix(len(puzzles), torch.tensor(puzzles))).tokens.tolist() == answers


def test_the_mlflow_store_of_format_1_keeps_its_runs_and_a_users_note(results):
    before = by_attempt(results)
    [noted] = (run.info.run_id for name, run in before.items() if "lookup_baseline/" in name)
    client = client_of(results)
    client.set_tag(noted, "mine", "it's kept")
    refresh_index(results, include_private=False)

    after = by_attempt(results)
    assert len(before) == len(attempts(results))
    assert after.keys() == before.keys()
    [study] = runs_of(results, "tags.job = 'study'")
    for name, run in before.items():
        assert after[name].info.run_id == run.info.run_id
        assert after[name].data.metrics.items() >= run.data.metrics.items()
        assert after[name].data.params.items() >= run.data.params.items()
        assert after[name].data.tags[PARENT] == study.info.run_id
    tags = client.get_run(noted).data.tags
    assert (tags[NOTE], tags["mine"]) == ("A note.", "it's kept")
    assert "evidence.json" in [file.path for file in client.list_artifacts(noted)]
    assert "Should I serve it?" in study.data.tags[NOTE]


def test_format_1_exports_whole(results, tmp_path):
    before = len(attempts(results))
    refresh_report(Plan(["experiment=tiny", f"results_dir={results}"]))  # The fixture has none.
    bundle = export(results, tmp_path / "bundle", include_private=False).bundle
    assert len(bundle.originals) == before
    assert verify(tmp_path / "bundle").faults == []


def test_the_report_can_show_every_job_of_format_1(results, monkeypatch):
    monkeypatch.setattr(plots, "svg", lambda *_: Drawing(b"", b""))
    jobs = {run.manifest.job: run for run in map(Finished, attempts(results))}
    decided = jobs["go_no_go"]
    sources = sources_of(jobs, decided.manifest.config, "tiny")
    page = to_markdown(build(sources))
    for row in decided.manifest.summary["serving"]:
        assert f"| {row['stratum']} | **{row['verdict']}** |" in page


def test_every_setting_and_target_path_of_format_1_is_still_taken(results):
    def keys(node, prefix=""):
        for name, value in node.items():
            yield from (
                keys(value, f"{prefix}{name}.") if isinstance(value, dict) else [prefix + name]
            )

    then = only(results, "go_no_go").manifest.config
    assert set(keys(then)) <= set(keys(load_config(["experiment=tiny"]).model_dump()))
    assert all(callable(get_object(entry["_target_"])) for entry in then["drafters"].values())


def test_an_exported_arm_of_format_1_still_drafts(tmp_path):
    with tarfile.open(FORMAT_1.with_name("arm_format_1.tar.xz")) as tar:
        tar.extractall(tmp_path, filter="data")
    target, prompt = draftgate.load_target("builtin:tiny"), [5, 6, 7, 5, 6, 7, 5, 6]
    drafter = draftgate.load_drafter(tmp_path / "arm_format_1", target)
    result = draftgate.generate(target, prompt, 24, drafter=drafter)
    assert (drafter.arm, drafter.measured_cap) == ("auto_ngram@16", 16)
    assert result.tokens == draftgate.generate(target, prompt, 24).tokens
    assert sum(one.accepted for one in result.rounds) > 0
