"""Stands in for a stage that this kind of study does not have."""

from draftgate.evidence.view import Evidence, Findings


def derive(evidence: Evidence) -> Findings:
    return Findings("skipped", evidence.setting("reason", str))
