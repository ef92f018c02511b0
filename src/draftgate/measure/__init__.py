"""Timing, statistics and the cost model."""
