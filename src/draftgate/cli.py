"""The `draftgate` command."""

import argparse
import sys
from collections.abc import Sequence

from draftgate.commands import advise, bench, check, workflow
from draftgate.errors import DraftgateError
from draftgate.host.folders import redirect_caches


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="draftgate",
        description="Is speculative decoding correct, should I serve it, should I train for it?",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (workflow, check, bench, advise):
        module.register(commands)
    # argparse cannot take one list of words from both sides of a flag.
    arguments, rest = parser.parse_known_args(argv)
    if rest and (not hasattr(arguments, "words") or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        arguments.words += rest
    try:
        redirect_caches()
        return int(arguments.action(arguments))
    except (DraftgateError, OSError) as error:
        print(f"draftgate: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
