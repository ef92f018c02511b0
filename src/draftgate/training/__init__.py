"""One budgeted, resumable trainer, and the tasks that it trains."""
