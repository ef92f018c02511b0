"""Names that the tables reserve."""

POOLED = "(all strata)"
PILOT_PREFIX = "pilot_"  # Keeps a trained arm apart from a free drafter of the same name.
