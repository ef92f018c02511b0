"""The tuned engine for the Llama family."""
