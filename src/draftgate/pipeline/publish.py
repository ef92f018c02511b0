"""Refresh the views of the evidence: the report, the MLflow index and the terminal's answers."""

import argparse
import os
import shlex
import subprocess
import sys
from pathlib import Path

import yaml

from draftgate.errors import DraftgateError, EvidenceError
from draftgate.evidence.hashing import write_text
from draftgate.evidence.layout import evidence_link, log_file, point, report_link
from draftgate.evidence.notes import one_line
from draftgate.pipeline.outputs import latest_report, write_spec
from draftgate.pipeline.plan import RUNNER, Plan
from draftgate.pipeline.status import current_basis, report_spec
from draftgate.pipeline.terminal import closing_text, decision_text
from draftgate.report.verdict import VERDICT_FILE
from draftgate.settings.overrides import as_text


def refresh_report(plan: Plan) -> Path:
    """Render the report unless it is current, and point `report/latest` and its study at it."""
    store = plan.store()
    spec, page = report_spec(plan, store), report_link(plan.root, plan.study)
    if not store.standing("report", spec.key).usable:  # A view: a damaged one is just made again.
        again = spec.model_copy(update={"supersedes": store.newest("report", spec.key)})
        write_spec(plan, again)
        command = [sys.executable, "-m", RUNNER, str(evidence_link(plan.root, "report", spec.key))]
        done = subprocess.run(command, stderr=subprocess.PIPE, text=True, errors="replace")
        print(done.stderr, end="", file=sys.stderr, flush=True)
        if done.returncode:
            for link in (page.with_name(VERDICT_FILE), latest_report(plan)):
                if link.is_symlink():  # An earlier verdict must not pass for this run's.
                    link.unlink()
            write_text(log := log_file(plan.root, "report", plan.study), done.stderr)
            raise EvidenceError(f"the report could not be written; its log is {log}")
    folder = store.folder("report", spec.key, store.newest("report", spec.key))
    for name in (page.name, VERDICT_FILE):
        point(page.with_name(name), folder / name)
    point(latest_report(plan), folder)
    return latest_report(plan) / "report.html"


def publish(plan: Plan, *, of_the_log: bool = False) -> None:
    """What ends every run, failed or not. One that only read the log tells `of_the_log`."""
    from draftgate.tracking.refresh import refresh_index

    page = refresh_report(plan)
    if note := refresh_index(plan.root, include_private=plan.config.report.include_private):
        print(note, file=sys.stderr, flush=True)
    _say(closing_text(plan, Path(os.path.relpath(page)), _write_next_run(plan), of_the_log))


def _write_next_run(plan: Plan) -> str:
    """The config file of the run that the verdict asks for, if any. Gives its command."""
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


def show_verdict(plan: Plan) -> None:
    _say(f"\n{decision_text(plan, pilot_follows=True)}\n")


def _say(text: str) -> None:
    """A terminal that lacks a letter must still get the answer."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser()
    actions = {"report": refresh_report, "verdict": show_verdict, "everything": publish}
    parser.add_argument("what", choices=actions)
    parser.add_argument("plan", type=Path)
    arguments = parser.parse_args()
    try:
        actions[arguments.what](Plan.read(arguments.plan))
    except (DraftgateError, OSError) as error:
        print(f"draftgate: {one_line(error)}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
