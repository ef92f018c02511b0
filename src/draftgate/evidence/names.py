"""Names that the tables reserve, and the stages in their order."""

POOLED = "(all strata)"
NOT_IN_STUDY = "not_in_study"  # The module that stands in for a stage that a study lacks.
PILOT_PREFIX = "pilot_"  # Keeps a trained arm apart from a free drafter of the same name.
EAGER = "_eager"  # Ends a merged arm that asks its trained drafter as often as a good one.
CURVE_MARK = "-on-"  # Then a count of shards: a smaller training, for a learning curve.
DECISIONS = ("serving_decision", "go_no_go")
STAGES = (
    "workload",
    "verifier_gate",
    "stochastic_gate",
    "lookup_baseline",
    "server_gate",
    "server_baseline",
    "serving_decision",
    "prefix_cache_gate",
    "prefix_cache_bench",
    "drafter_pilot",
    "go_no_go",
    "serving",
)
