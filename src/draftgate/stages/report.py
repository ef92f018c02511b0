"""The report."""

from draftgate.evidence.view import Evidence, Findings


def derive(evidence: Evidence) -> Findings:
    return Findings("passed", "todo")
