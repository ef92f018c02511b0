"""What a study concludes: pure functions of its tables, with no torch."""
