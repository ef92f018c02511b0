"""One module a job: check, measure, write."""
