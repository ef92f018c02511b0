"""Drafters trained on a target's own outputs, and their files."""
