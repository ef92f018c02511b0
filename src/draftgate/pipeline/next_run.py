"""The config file that starts the run which the training verdict asks for."""

import os
import shlex
from pathlib import Path

import yaml

from draftgate.evidence.hashing import write_text
from draftgate.evidence.layout import report_link
from draftgate.pipeline.plan import Plan
from draftgate.pipeline.status import current_basis
from draftgate.settings.overrides import as_text


def write_next_run(plan: Plan) -> str:
    """The command that starts it. Empty if the current verdict asks for none."""
    path = report_link(plan.root, plan.study).with_name("next.yaml")
    training = current_basis(plan).training
    if not (training and training.run):
        path.unlink(missing_ok=True)
        return ""
    words = [*plan.overrides, *training.run.settings]
    if plan.config.server.dialect and not plan.config.server.directory:
        words.append(f"server.directory={as_text(str(Path.cwd()))}")  # Else it is the file's.
    note = f"# The study {plan.study}, as its training verdict would have it run next.\n"
    write_text(path, note + yaml.safe_dump({"set": shlex.join(words)}, allow_unicode=True))
    return shlex.join(["draftgate", "run", "go_no_go", "--configfile", os.path.relpath(path)])
