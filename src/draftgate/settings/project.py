"""Where the Snakefile, the configs and the shipped data are: in the wheel, or in the checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
PROJECT = _PACKAGE / "project" if (_PACKAGE / "project").is_dir() else _PACKAGE.parents[1]
