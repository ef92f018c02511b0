"""The command that writes a bundle to publish."""

import argparse
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from draftgate.errors import ConfigError


def register(commands: Any) -> None:
    summary = "write the evidence and its report as a bundle to publish"
    parser = commands.add_parser("export", help=summary, description=summary)
    parser.add_argument("destination", metavar="DESTINATION", help="a folder, .tar.gz or .zip")
    parser.add_argument("words", nargs="*", metavar="KEY=VALUE", help="see config/config.yaml")
    parser.add_argument(
        "--include-private", action="store_true", help="add prompts, outputs and trained weights"
    )
    parser.set_defaults(action=export)


def export(arguments: argparse.Namespace) -> int:
    from draftgate.pipeline.config import load_config
    from draftgate.report import bundle

    if re.match(r"[+~]*[\w.]+=", arguments.destination):
        raise ConfigError(f"give the destination before settings such as {arguments.destination}")
    config, destination = load_config(arguments.words), Path(arguments.destination).expanduser()
    chosen = any(word.startswith("experiment=") for word in arguments.words)
    exported = bundle.export(
        config.results,
        destination,
        include_private=arguments.include_private,
        experiment=config.study.experiment if chosen else None,
    )
    for name in exported.with_paths:
        print(f"{name}: a local path stays, because its key or summary holds it", file=sys.stderr)
    private = (
        "It holds PRIVATE prompts and outputs"
        if arguments.include_private
        else f"{len(exported.bundle.withheld)} private files were withheld"
    )
    print(f"Wrote {len(exported.bundle.originals)} attempts to {destination}. {private}.")
    print(f"Check it with: draftgate verify {shlex.quote(f'results_dir={destination}')}")
    return 0
