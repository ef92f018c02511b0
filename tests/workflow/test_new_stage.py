"""A stage is added as `docs/contributing.md` says."""

_FILE = """
from draftgate.evidence.records import Summary
from draftgate.evidence.view import Findings
from draftgate.study.definition import JobDefinition


class Longest(Summary):
    tokens: int


def jobs(config):
    yield JobDefinition(name="longest", module="study.longest")


def derive(evidence):
    tokens = evidence.upstream("workload").frame("prompts")["prompt_tokens"].max()
    return Findings("passed", f"the longest prompt has {tokens} tokens", Longest(tokens=tokens))
"""
_RULE = """
rule longest:
    input:
        needs("longest", reads=["workload"]),
    output:
        evidence("longest"),
    log:
        log_of("longest"),
    shell:
        RUN_JOB
"""
_LINE = '    ("longest",): lambda study: longest.jobs(study.config),\n'


def test_a_stage_takes_its_file_its_rule_and_one_line(fresh):
    package = fresh.code / "src" / "draftgate"
    (package / "study" / "longest.py").write_text(_FILE)
    with (fresh.code / "workflow" / "rules" / "speculation.smk").open("a") as rules:
        rules.write(_RULE)
    stages = package / "pipeline" / "jobs.py"
    listed = stages.read_text().replace("}\nSTAGES", f"{_LINE}}}\nSTAGES")
    stages.write_text(f"from draftgate.study import longest\n{listed}")

    fresh.draftgate("run", "longest")
    found = fresh.evidence("longest")
    assert found["summary"]["tokens"] > 0
    assert found["ingredients"]["upstream"].keys() == {"workload"}
    assert fresh.status()["longest"]["state"] == "passed"
    assert "longest" in (fresh.results / "report" / "latest" / "report.md").read_text()
