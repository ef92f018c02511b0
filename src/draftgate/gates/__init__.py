"""The correctness gates, as libraries that the stages call."""
