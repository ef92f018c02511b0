"""Names that the tables reserve."""

POOLED = "(all strata)"
NOT_IN_STUDY = "not_in_study"  # The module that stands in for a stage that a study lacks.
PILOT_PREFIX = "pilot_"  # Keeps a trained arm apart from a free drafter of the same name.
EAGER = "_eager"  # Ends a merged arm that asks its trained drafter as often as a good one.
CURVE_MARK = "-on-"  # Then a count of shards: a smaller training, for a learning curve.
DECISIONS = ("serving_decision", "go_no_go")
