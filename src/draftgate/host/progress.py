"""What a long piece of work tells its user."""

import sys


def say(label: str, message: str) -> None:
    print(f"[{label}] {message}", file=sys.stderr, flush=True)
