"""What a study can be about. Each has its own gate, its choice of an arm and its judge."""
