"""The frozen cost table, as later stages read it."""

from draftgate.evidence.view import Evidence
from draftgate.measure.prediction import CostModel


def cost_model(evidence: Evidence) -> CostModel:
    costs = evidence.upstream("cost_table")
    return CostModel(costs.frame("passes"), costs.frame("prefills"))
