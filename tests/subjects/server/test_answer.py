"""What a user is told at the end of a server study: in the terminal, verdict.json and MLflow."""

import json

import pytest

from draftgate.evidence.attempts import Inspector
from draftgate.pipeline.publish import refresh_report
from draftgate.pipeline.status import current_basis
from draftgate.pipeline.terminal import closing_text
from draftgate.report.studies import read_studies
from draftgate.report.verdict import StudyVerdict

pytestmark = pytest.mark.slow


def told(study):
    """Every view must give the same verdict."""
    plan = study.plan()
    page = refresh_report(plan)
    text = page.with_name("verdict.json").read_text()
    assert (plan.root / "studies" / plan.study / "verdict.json").read_text() == text
    verdict = StudyVerdict.model_validate(json.loads(text))
    assert StudyVerdict.of(current_basis(plan)) == verdict
    assert read_studies(Inspector(plan.root))[-1].answers.verdict == verdict
    return verdict, closing_text(plan, page).strip()


def test_running_again_clears_a_fault_only_if_it_is_set_aside(study, serve):
    arm, settings = serve("--spec"), ("decoding.max_new_tokens=32", "decoding.prompt_reuse=false")
    study.on("vllm", serve(), *settings, "server.arms.arm.remembers=false", arm=arm)
    study.run("server_gate")
    arm.asked.flaw = "late"
    assert study.run().manifest.verdict == "failed"
    first, _ = told(study)
    assert (first.correct, first.serve, first.decided) == ("fault", "off", False)

    arm.asked.flaw = ""
    study.run()
    second, text = told(study)
    assert second == first
    assert text.startswith("Is it correct? No.")

    study.settings.append(f"set_aside=[{first.faults[0]}]")
    study.run()
    third, _ = told(study)
    assert (third.correct, third.decided, third.faults) == ("identical", True, [])


def test_a_study_in_which_no_arm_drafts_cannot_tell(study, serve):
    assert study.on("vllm", serve(), arm=serve()).run().manifest.verdict == "failed"
    verdict, _ = told(study)
    assert (verdict.correct, verdict.faults, verdict.failed) == ("cannot_tell", [], ["server_gate"])
