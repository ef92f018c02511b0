"""What each job reads, and so what makes it run again. One module a topic."""
