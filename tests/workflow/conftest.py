import shutil

import pytest
from support.workflow import CHECKOUT, Project, finished, fresh, project  # noqa: F401

_JOBS = """
from draftgate.subjects.engine.records import VerifierJob

STAGES = ("rows", "go_no_go")

def definitions(config):
    asked = VerifierJob(verifier=config.verifier, prompt_reuse=False)
    yield JobDefinition(name="gate.a", module="study.gate", stage="rows", settings=[asked])
    yield JobDefinition(name="rows", module="study.rows", parts=["gate.a"], timed=True)
    yield JobDefinition(name="go_no_go", module="study.go_no_go")
"""
_SNAKEFILE = """
include: "workflow/rules/common.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/toy.smk"

rule all:
    default_target: True
    input: stages(["go_no_go"]), outputs.report
"""
_RULES = """
rule gate:
    input:
        needs("gate.{part}")
    output: evidence("gate.{part}")
    log: log_of("gate.{part}")
    shell: RUN_JOB

rule rows:
    input:
        needs("rows", gates=["gate"])
    output: evidence("rows")
    log: log_of("rows")
    threads: alone
    shell: RUN_JOB

rule go_no_go:
    input:
        needs("go_no_go", reads=["rows"])
    output: evidence("go_no_go")
    log: log_of("go_no_go")
    shell: RUN_JOB
"""
_COMPARISON = "def comparison_text(studies): return f'Compared: {len(studies)}'"
_REPORT = """
from draftgate.evidence.view import Findings

def measure(job):
    for name in ("report.html", "verdict.json"):
        (job.folder / name).write_text("A page.")
        job.keep(job.folder / name, private=False)

def derive(evidence):
    return Findings("passed", "shown", evidence.ingredients.settings["stages"])
"""


@pytest.fixture(scope="session")
def toy_code(tmp_path_factory):
    """The real framework around the jobs of `support.toy`, with views that cost nothing."""
    root = tmp_path_factory.mktemp("toy")
    toy = Project.create(root / "project", root / "cache")
    package = toy.code / "src" / "draftgate"
    for rule in ("gate", "rows", "go_no_go"):
        shutil.copy(CHECKOUT / "tests" / "support" / "toy.py", package / "study" / f"{rule}.py")
    (toy.code / "Snakefile").write_text(_SNAKEFILE)
    (toy.code / "workflow" / "rules" / "toy.smk").write_text(_RULES)
    (package / "report" / "job.py").write_text(_REPORT)
    (package / "tracking" / "refresh.py").write_text("def refresh_index(*_, **__): pass")
    (package / "report" / "comparison.py").write_text(_COMPARISON)
    toy.append("pipeline/jobs.py", _JOBS)
    toy.append("report/basis.py", "Basis.training = None")
    toy.append("pipeline/terminal.py", "def closing_text(plan, page, *_): return f'Report: {page}'")
    return toy


@pytest.fixture(scope="session")
def toy_finished(toy_code, tmp_path_factory):
    toy = toy_code.clone(tmp_path_factory.mktemp("toy") / "project")
    toy.draftgate("run")
    return toy


@pytest.fixture
def new_toy(toy_code, tmp_path):
    return toy_code.clone(tmp_path / "toy")


@pytest.fixture
def toy(toy_finished, tmp_path):
    return toy_finished.clone(tmp_path / "toy")
