"""Servers as backends: what they share, and one file for each dialect."""
