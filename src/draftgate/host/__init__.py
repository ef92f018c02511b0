"""The machine, its load and its memory."""
