"""Refresh the views of the evidence: the report, the MLflow index and the terminal's table."""

import argparse
import os
import subprocess
import sys
import uuid
from pathlib import Path

from draftgate.errors import DraftgateError, EvidenceError
from draftgate.evidence.notes import one_line
from draftgate.pipeline.markers import latest_report, write_spec
from draftgate.pipeline.plan import RUNNER, Plan
from draftgate.pipeline.status import report_spec
from draftgate.pipeline.terminal import closing_text, decision_text


def refresh_report(plan: Plan) -> Path:
    """Render the report unless it is current, and point `report/latest` at it."""
    store = plan.store()
    spec = report_spec(plan, store)
    if not store.standing("report", spec.key).usable:  # A view: a damaged one is just made again.
        again = spec.model_copy(update={"supersedes": store.newest("report", spec.key)})
        command = [sys.executable, "-m", RUNNER, str(write_spec(plan, again))]
        if subprocess.run(command, check=False).returncode:
            raise EvidenceError("the report could not be written")
    link = latest_report(plan)
    scratch = link.with_name(f".{uuid.uuid4().hex}")
    scratch.symlink_to(Path(spec.key, str(store.newest("report", spec.key))))
    if link.is_dir() and not link.is_symlink():  # A copy of the folder that followed the link.
        link.rename(link.with_name(f".copied-{uuid.uuid4().hex}"))
    scratch.replace(link)
    return link / "report.html"


def publish(plan: Plan) -> None:
    """What ends every run, failed or not."""
    from draftgate.report.tracking import refresh_index

    page = refresh_report(plan)
    refresh_index(plan.root, include_private=plan.config.report.include_private)
    print(closing_text(plan, Path(os.path.relpath(page))), flush=True)


def show_verdict(plan: Plan) -> None:
    print(f"\n{decision_text(plan)}\n", flush=True)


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
