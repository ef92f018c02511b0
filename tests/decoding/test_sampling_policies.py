"""Cutting a sampled draft, judged by exact enumeration."""

from dataclasses import replace

import pytest

from draftgate.drafters.policies import with_policy
from draftgate.subjects.engine.stochastic.enumerable import P, Q, Steps, chain, rotating, small_case
from draftgate.subjects.engine.stochastic.exact import enumerate_case, every_path
from draftgate.subjects.engine.stochastic.tables import TableDrafter

# Verify times for 1, 2, 3... rows. In the last, one draft is not worth it but two may be.
COSTS = [
    Steps((1.0, 1.1, 1.2)),
    Steps((1.0, 1.3, 1.6)),
    Steps((1.0, 1.3, 3.0)),
    Steps((1.0, 1.8, 1.8)),
]


def bias(drafter, tokens=3, **options):
    return enumerate_case(small_case("", P, drafter, tokens, **options), "rational")[
        0
    ].total_variation


def widths(drafter):
    return {result.rounds[0].drafted for _, result in every_path(small_case("", P, drafter))}


@pytest.mark.parametrize("parents", [(-1, 0), (-1, -1, 0)])
def test_the_tau_gate_cuts_a_sampled_draft_without_bias(parents):
    gated = with_policy(TableDrafter([rotating(Q)], parents), tau=0.5)
    assert widths(gated) == {len(parents) - 1, len(parents)}
    assert bias(gated) == 0


@pytest.mark.parametrize("costs", COSTS)
def test_the_adaptive_width_does_not_bias_a_point_mass(costs):
    assert bias(with_policy(replace(chain(Q), proposal_law="point_mass"), costs=costs), 4) == 0


@pytest.mark.parametrize("tau", [0, 0.5])
@pytest.mark.parametrize("costs", COSTS)
def test_the_adaptive_width_does_not_bias_a_sampled_draft(costs, tau):
    assert bias(with_policy(chain(Q), tau=tau, costs=costs)) == 0


def test_where_a_sampled_draft_ends_has_no_say_in_its_width():
    """Only a second row repays the first, and the first token decides whether there is one."""
    assert bias(with_policy(chain(Q), tau=0.5, costs=Steps((1.0, 1.75, 1.75)))) == 0


def test_the_cost_tables_lead_to_different_widths():
    assert len({min(widths(with_policy(chain(Q), costs=costs))) for costs in COSTS}) > 1


def test_the_draft_cap_and_a_target_without_trees_do_not_bias():
    tree = TableDrafter([rotating(Q)], (-1, -1, 1))
    assert bias(tree, max_draft=2, eos_token_id=[1]) == 0
    assert bias(tree, can_branch=False) == 0


def test_dropping_the_first_low_token_itself_would_bias():
    class Hasty(TableDrafter):
        def propose(self, history, limit):
            draft = super().propose(history, limit)
            return draft if draft.confidences[0] >= 0.5 else draft.select([])

    assert bias(Hasty([rotating(Q)], (-1, 0))) > 0.1
