"""Stands in for a stage that this kind of study does not have."""

from draftgate.evidence.view import Evidence, Findings
from draftgate.study.records import LeftOut


def derive(evidence: Evidence) -> Findings:
    return Findings("skipped", evidence.settings(LeftOut).reason)
