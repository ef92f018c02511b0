"""The audit of a server's outputs, with the ordinary server as their reference."""
