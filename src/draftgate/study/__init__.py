"""What every subject shares: the workload, the timing, the load and the decision."""
