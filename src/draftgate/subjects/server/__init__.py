"""A server that we start, or reach at a URL."""
