"""The verifier gate: scripted drafts through the real loop, against the framework's `generate`."""
