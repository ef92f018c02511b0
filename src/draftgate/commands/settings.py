"""The settings that a command takes: KEY=VALUE words, over those of each --configfile."""

import argparse
from collections.abc import Collection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from draftgate.settings.overrides import Setting


def add_settings(parser: argparse.ArgumentParser, metavar: str = "KEY=VALUE") -> None:
    parser.add_argument("words", nargs="*", metavar=metavar, help="see config/config.yaml")
    parser.add_argument(
        "--configfile",
        action="append",
        default=[],
        metavar="FILE",
        help="settings as nested YAML; its paths are relative to it. It may be given again",
    )


def names_in(arguments: argparse.Namespace) -> list[str]:
    """The words that are no settings."""
    return [word for word in arguments.words if "=" not in word and word[:1] != "~"]


def overrides_in(arguments: argparse.Namespace, names: Collection[str] = ()) -> list["Setting"]:
    from draftgate.settings.study_file import with_files

    return with_files(arguments.configfile, [word for word in arguments.words if word not in names])
