"""The typed config, a module a topic so that a job's digest holds only what it reads."""
