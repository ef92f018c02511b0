"""The pilot of a server study: its EAGLE-3 head is gated and timed on that server."""
