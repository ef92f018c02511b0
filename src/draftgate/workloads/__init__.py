"""Prompt readers and document-level splits."""
