"""Our own engine, in process."""
