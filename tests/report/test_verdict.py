"""The record that verdict.json holds."""

import json

import pytest
from support.reported import changed, decided, failed, faulted, only, row

from draftgate.evidence.faults import faults_of_jobs
from draftgate.report.pages import write_report


def answer(sources):
    verdict = sources.answers.verdict
    return verdict.correct, verdict.serve


def test_the_file_lies_beside_the_report_and_has_the_stored_answer(study_of, tmp_path):
    server = study_of("server")
    written = {file.name: file for file in write_report(server, tmp_path)}
    overall = server.manifest("server_baseline").summary["overall"]
    expected = {
        "correct": "identical",
        "serve": "on",
        "train": None,
        "arm": "fast",
        "flags": "--spec --step-ms 2",
        "speedup": {"value": overall["speedup"], "low": overall["low"], "high": overall["high"]},
        "arms": {"fast": "identical", "slow": "identical", "wrong": "fault"},
        "covered": None,
        "considered": 2,
        "capacity": None,
    }
    found = json.loads((tmp_path / "verdict.json").read_text())
    assert {name: found[name] for name in expected} == expected
    assert written["verdict.json"].parent == written["report.html"].parent


def test_it_quotes_no_category_prompt_or_error(study_of):
    sources = decided(
        failed(study_of("server"), "go_no_go", "SECRET"),
        serving=[row("on", "SECRET")],
        stalls={"arm": ["SECRET"], "counted": True},
    )
    assert sources.answers.verdict.failed == ["go_no_go"]
    assert "SECRET" not in sources.answers.verdict.model_dump_json()


@pytest.mark.parametrize("subject", ["engine", "server"])
@pytest.mark.parametrize("overall", ["on", "off", "inconclusive"])
def test_all_the_traffic_gives_the_answer_whatever_its_strata_say(study_of, subject, overall):
    strata = [row("on", "a"), row("off", "b")]
    sources = decided(study_of(subject), overall=row(overall), serving=strata)
    assert answer(sources) == ("identical", overall)


@pytest.mark.parametrize(
    ("strata", "serve"),
    [(["on", "on"], "on"), (["off", "off"], "off"), (["on", "off"], "inconclusive")],
)
def test_a_stored_study_of_strata_alone_has_an_answer_only_if_they_agree(study_of, strata, serve):
    rows = [row(verdict, str(at)) for at, verdict in enumerate(strata)]
    verdict = decided(study_of("engine"), serving=rows).answers.verdict
    assert (verdict.serve, verdict.speedup) == (serve, None)


@pytest.mark.parametrize(
    ("subject", "arm", "fatal", "expected"),
    [
        ("server", "fast", True, ("fault", "off")),
        ("server", "fast", False, ("fault", "off")),
        ("server", "slow", True, ("identical", "on")),  # Another server, which is not advised.
        ("engine", "lookup@4", True, ("fault", "off")),  # Every arm has the same verifier.
    ],
)
def test_a_fault_voids_the_answer_if_it_touches_the_chosen_arm(
    study_of, subject, arm, fatal, expected
):
    sources = faulted(decided(study_of(subject), overall=row("on")), "a_job", arm, fatal=fatal)
    verdict = sources.answers.verdict
    assert answer(sources) == expected
    assert verdict.arms[arm] == "fault"
    assert (verdict.speedup is None) == bool(verdict.faults) == (verdict.correct == "fault")


def test_a_fault_stands_through_later_attempts_until_it_is_set_aside(study_of, tmp_path):
    timed = study_of("server").manifest("server_timing")
    keys = {timed.job: timed.key}

    def attempt(number, **fields):
        folder = tmp_path / timed.job / timed.key / str(number)
        timed.model_copy(update={"attempt": number, **fields}).write(folder)

    attempt(1, verdict="failed", faults={"fast": "token 5 is wrong"})
    attempt(2)
    [fault] = faults_of_jobs(tmp_path, keys, ())
    assert (fault.arm, fault.attempt, fault.failed) == ("fast", f"{timed.job}/{timed.key}/1", True)
    assert faults_of_jobs(tmp_path, {timed.job: "0" * 16}, ()) == []
    attempt(3, set_aside=[fault.attempt])
    assert faults_of_jobs(tmp_path, keys, ()) == []
    attempt(4, verdict="failed", faults={"fast": "and again"}, set_aside=[fault.attempt])
    assert [later.how for later in faults_of_jobs(tmp_path, keys, ())] == ["and again"]


def test_a_failure_is_a_fault_only_if_it_names_an_arm(study_of):
    gated = only(study_of("server"), "workload", "server_gate")
    assert answer(gated) == ("identical", "inconclusive")
    stopped = failed(gated, "server_baseline", "every tune prompt had to be sent again")
    assert answer(stopped) == ("cannot_tell", "inconclusive")
    assert answer(faulted(stopped, "server_sweep", "fast", fatal=True)) == ("fault", "off")
    assert answer(only(gated, "workload")) == ("cannot_tell", "inconclusive")


@pytest.mark.parametrize("job", ["verifier_gate", "load_check", "serving_decision"])
def test_rounding_in_any_one_job_is_rounding(study_of, job):
    assert answer(changed(study_of("engine"), job, {"correct": "rounding"}))[0] == "rounding"


def test_lenience_is_never_identical(study_of):
    verdict = decided(study_of("engine"), approximate=True).answers.verdict
    assert (verdict.correct, verdict.approximate) == ("cannot_tell", True)
