"""Draft policies: how much of what a drafter could propose is worth drafting and verifying."""

import numbers
from collections.abc import Sequence
from dataclasses import replace

from draftgate.decoding.draft import (
    AnyDrafter,
    Draft,
    MalformedDraftError,
    Proposer,
    as_draft,
    drafter_name,
    features_of,
    proposal_law,
    start,
)
from draftgate.decoding.options import Options
from draftgate.decoding.sampling import DraftSampler
from draftgate.drafters.adaptive import AdaptiveWidth, Costs
from draftgate.drafters.shapes import ShapedProposer
from draftgate.drafters.source import pass_hooks
from draftgate.errors import ConfigError


def with_policy(drafter: AnyDrafter, *, tau: float = 0.0, costs: Costs | None = None) -> AnyDrafter:
    """Any drafter behind the tau gate and, given a cost table, the adaptive width."""
    Options(drafter=drafter)  # Refuses what is no drafter.
    if drafter is None:
        raise ConfigError("a draft policy needs a drafter")
    if isinstance(tau, bool) or not isinstance(tau, numbers.Real) or not 0 <= float(tau) <= 1:
        raise ConfigError(f"tau must be a number from 0 to 1, not {tau!r}")
    if costs is not None and not hasattr(costs, "verify_ms"):
        raise ConfigError(f"costs must be a cost table, not {costs!r}")
    return _Policy(drafter, tau, costs) if tau or costs is not None else drafter


class _Policy:
    def __init__(self, drafter: AnyDrafter, tau: float, costs: Costs | None) -> None:
        self._drafter, self._tau, self._costs = drafter, tau, costs
        self.name = drafter_name(drafter)
        self.features = features_of(drafter)
        self.proposal_law = proposal_law(drafter)

    def start(self, prompt: Sequence[int], *sampler: DraftSampler) -> Proposer:
        gate = _Gate(start(self._drafter, prompt, *sampler), self._tau)
        return gate if self._costs is None else AdaptiveWidth(gate, self._costs)


class _Gate:
    def __init__(self, proposer: Proposer, tau: float) -> None:
        self._proposer, self._tau = proposer, tau
        pass_hooks(self, [proposer])

    def propose(self, history: Sequence[int], limit: int) -> Draft:
        if isinstance(self._proposer, ShapedProposer):  # It can stop before doing the work.
            return self._proposer.propose(history, limit, self._tau)
        draft = as_draft(self._proposer.propose(history, limit))
        if draft.confidences is None:
            return draft
        try:
            confidences = [float(confidence) for confidence in draft.confidences]
        except (TypeError, ValueError) as error:
            raise MalformedDraftError("the draft's confidences are not numbers") from error
        kept, passed = [], {-1}
        for node, parent in enumerate(draft.links):
            if parent in passed:
                kept.append(node)
                if confidences[node] >= self._tau:
                    passed.add(node)
        return replace(draft, confidences=confidences).select(kept)
