"""The files beside the evidence that Snakemake is shown. Any of them may be deleted."""

import os
import uuid
from pathlib import Path

from draftgate.evidence.hashing import digest
from draftgate.evidence.records import MANIFEST


def spec_file(root: Path, job: str, key: str) -> Path:
    return root / ".jobs" / f"{job}.{key}.done.json"


def evidence_link(root: Path, job: str, key: str) -> Path:
    """It leads to the newest attempt, and is there only while that is usable."""
    return root / job / key / MANIFEST


def log_file(root: Path, job: str, key: str) -> Path:
    return root / "logs" / f"{job}.{key}.log"


def report_link(root: Path, study: str) -> Path:
    return root / "studies" / study / "report.html"


def study_name(config: dict) -> str:
    """Its id, and a hash of its config without what leaves it the same study."""
    aside = ("results_dir", "report", "set_aside")
    own = {name: part for name, part in config.items() if name not in aside}
    own["study"] = {name: one for name, one in own["study"].items() if name != "prespecified"}
    word = "".join(
        letter if letter.isascii() and letter.isalnum() else "-"
        for letter in own["study"]["id"][:32]
    )
    return f"{word.strip('-') or 'study'}-{digest(own)[:8]}"


def point(link: Path, target: Path) -> None:
    """Make or move a relative link, which has the date of its target."""
    link.parent.mkdir(parents=True, exist_ok=True)
    scratch = link.with_name(f".{uuid.uuid4().hex}")
    scratch.symlink_to(os.path.relpath(target, link.parent))
    written_ns = target.stat().st_mtime_ns
    os.utime(scratch, ns=(written_ns, written_ns), follow_symlinks=False)
    if link.is_dir() and not link.is_symlink():  # A copy of the folder that followed the link.
        link.rename(link.with_name(f".copied-{uuid.uuid4().hex}"))
    scratch.replace(link)
