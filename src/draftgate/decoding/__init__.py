"""The draft-verify-commit loop and its rules."""
