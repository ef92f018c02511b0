"""Draft policies: how much of what a drafter could propose is worth drafting and verifying."""

import copy
import math
import numbers
from collections.abc import Sequence
from dataclasses import replace

from draftgate.decoding.costs import Costs, Curves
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
from draftgate.drafters.adaptive import AdaptiveWidth
from draftgate.drafters.shapes import Prices, ShapedProposer
from draftgate.drafters.source import pass_hooks
from draftgate.errors import ConfigError


def with_policy(
    drafter: AnyDrafter, *, tau: float = 0.0, costs: Costs | None = None, call_ms: float = 0.0
) -> AnyDrafter:
    """Any drafter behind the tau gate and, given a cost table, the adaptive width.

    `call_ms` is the time of one forward of the drafter's own model. A drafter that has a policy
    already keeps what is not given here.
    """
    Options(drafter=drafter)  # Refuses what is no drafter.
    if drafter is None:
        raise ConfigError("a draft policy needs a drafter")
    if isinstance(tau, bool) or not isinstance(tau, numbers.Real) or not 0 <= float(tau) <= 1:
        raise ConfigError(f"tau must be a number from 0 to 1, not {tau!r}")
    if costs is not None and not hasattr(costs, "verify_ms"):
        raise ConfigError(f"costs must be a cost table, not {costs!r}")
    if not isinstance(call_ms, numbers.Real) or not 0 <= float(call_ms) < math.inf:
        raise ConfigError(f"call_ms must be a time of 0 or more, not {call_ms!r}")
    if not tau and costs is None:
        return drafter
    if not isinstance(drafter, Policy):
        return Policy(drafter, tau, costs, call_ms)
    return drafter.amended(tau, costs, call_ms)


class Policy:
    measured_cap: int  # If it is set, `generate` takes it for its `max_draft`.

    def __init__(
        self, drafter: AnyDrafter, tau: float, costs: Costs | None, call_ms: float
    ) -> None:
        self.drafter, self._tau, self._call_ms = drafter, tau, call_ms
        self._curves = None if costs is None else Curves(costs)
        self.name = drafter_name(drafter)
        self.features = features_of(drafter)
        self.proposal_law = proposal_law(drafter)

    def amended(self, tau: float, costs: Costs | None, call_ms: float) -> "Policy":
        new = copy.copy(self)
        new._tau = max(self._tau, tau)
        if costs is not None:
            # A call keeps its share of a step, since the new table may be in other units.
            old, new._curves = self._curves, Curves(costs)
            scale = new._curves.at(1, 0).step_ms / old.at(1, 0).step_ms if old else 1.0
            new._call_ms = self._call_ms * scale
        new._call_ms = call_ms or new._call_ms
        return new

    def start(self, prompt: Sequence[int], *sampler: DraftSampler) -> Proposer:
        gate = _Gate(start(self.drafter, prompt, *sampler), self._tau, bool(sampler))
        return gate if self._curves is None else AdaptiveWidth(gate, self._curves, self._call_ms)


class _Gate:
    def __init__(self, proposer: Proposer, tau: float, samples: bool) -> None:
        self._proposer, self._tau = proposer, tau
        # Prices would judge a sampled token by its own chance, which depends on what was drawn.
        self.shaped = isinstance(proposer, ShapedProposer) and not samples
        pass_hooks(self, [proposer])

    def propose(self, history: Sequence[int], limit: int, prices: Prices | None = None) -> Draft:
        if isinstance(self._proposer, ShapedProposer):  # It can stop before doing the work.
            if prices and self.shaped:
                return self._proposer.propose_at(history, limit, self._tau, prices)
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
