"""`draftgate check`: gate and time the flags in service, for a CI job."""

import argparse
import sys
import time
import traceback
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from draftgate.commands.settings import add_settings, overrides_in
from draftgate.errors import ConfigError, DraftgateError

if TYPE_CHECKING:
    from draftgate.settings.server import Endpoint

_CANNOT_TELL = 2


def register(commands: Any) -> None:
    summary = "gate and time the chosen flags again, as after an upgrade"
    ending = "Exits with 0 if it passes, 1 for a fault or a slowdown, and 2 if it cannot tell."
    parser = commands.add_parser("check", help=summary, description=summary, epilog=ending)
    add_settings(parser)
    parser.add_argument("--against", metavar="OLD", help="the old build's command, or its URL")
    parser.add_argument("--junit", metavar="FILE", type=Path, help="write JUnit XML too")
    parser.add_argument(
        "--tolerance",
        type=float,
        default=0.03,
        help="a slowdown that is no failure (default: 0.03)",
    )
    parser.add_argument("--full", action="store_true", help="run a study's whole gate")
    parser.set_defaults(action=check)


def check(arguments: argparse.Namespace) -> int:
    """No error may pass for a fault, and no earlier summary for this one's."""
    from draftgate.evidence.hashing import write_text
    from draftgate.evidence.notes import one_line
    from draftgate.evidence.public import public_line
    from draftgate.evidence.redact import redact_text
    from draftgate.pipeline.check import check_plan, run_check
    from draftgate.report.check import Item, junit, outcome_of, summary
    from draftgate.settings.load import load_config
    from draftgate.stats.slowdown import Outcome

    began = time.monotonic()
    try:
        if arguments.junit:
            arguments.junit.unlink(missing_ok=True)
        if not 0 <= arguments.tolerance < 1:
            raise ConfigError("--tolerance is a share, such as 0.05")
        config, old = load_config(overrides := overrides_in(arguments)), _old(arguments.against)
        found = run_check(
            check_plan(config, overrides, old, arguments.tolerance, full=arguments.full)
        )
    except Exception as error:
        if not isinstance(error, DraftgateError | OSError):
            traceback.print_exc()
        is_of_settings = isinstance(error, ConfigError | OSError)  # Others may quote the log.
        print(f"draftgate: {(one_line if is_of_settings else public_line)(error)}", file=sys.stderr)
        found = [Item("check", "run", Outcome.CANNOT_TELL, public_line(error))]
    found = [replace(item, found=redact_text(item.found)) for item in found]
    encoding = sys.stdout.encoding or "utf-8"
    print(summary(found).encode(encoding, "xmlcharrefreplace").decode(encoding), end="")
    status = {Outcome.PASSED: 0, Outcome.FAILED: 1}.get(outcome_of(found), _CANNOT_TELL)
    try:
        if arguments.junit:
            write_text(arguments.junit, junit(found, time.monotonic() - began))
    except OSError as error:
        print(f"draftgate: --junit: {one_line(error)}", file=sys.stderr)
        return status or _CANNOT_TELL
    return status


def _old(given: str | None) -> "Endpoint | None":
    from pydantic import ValidationError

    from draftgate.settings.server import Endpoint

    if given is None:
        return None
    kind = "url" if given.strip().startswith(("http://", "https://")) else "command"
    try:
        old = Endpoint.model_validate({kind: given})
    except ValidationError as error:  # Its own text would quote any credentials.
        cause = error.errors()[0]["msg"]
    else:
        return old
    raise ConfigError(f"--against: {cause}")
