"""How a study measures: the paired timer, the load replay, the audit and their jobs."""
