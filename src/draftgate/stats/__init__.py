"""Intervals and rules: arrays and frames in, records out. Nothing here opens evidence."""
