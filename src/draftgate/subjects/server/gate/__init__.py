"""The server gate: what can be shown of speculative decoding from outside a server."""
