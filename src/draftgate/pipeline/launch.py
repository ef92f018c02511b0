"""Start Snakemake on the packaged workflow, from any folder."""

import json
import shlex
import subprocess
import sys
from collections.abc import Sequence

from draftgate.errors import ConfigError, EvidenceError
from draftgate.evidence.locks import locked
from draftgate.measure.machine import allowed_cpus
from draftgate.pipeline.jobs import STAGES
from draftgate.pipeline.plan import Plan
from draftgate.pipeline.project import PROJECT
from draftgate.pipeline.publish import publish

_GROUPS = ("all", "protocol", "report")


def launch(
    plan: Plan, target: str, *, cores: int | None, force: bool, dry_run: bool, extra: Sequence[str]
) -> int:
    if target not in {*_GROUPS, *(name.partition(".")[0] for name in plan.specs)}:
        raise ConfigError(f"unknown target {target}; choose from {', '.join(STAGES + _GROUPS)}")
    command = [
        *(sys.executable, "-m", "snakemake", target),
        *("--snakefile", str(PROJECT / "Snakefile")),
        *("--cores", str(cores or len(allowed_cpus()))),
        # Our own locks end with their process; Snakemake's would outlive a kill.
        *("--nolock", "--rerun-incomplete", "--no-hooks"),
        *("--config", "set=" + json.dumps(shlex.join(plan.overrides), ensure_ascii=False)),
    ]
    if force:
        command += ["--forceall"] if target in ("all", "protocol") else ["--forcerun", target]
    if dry_run:
        return subprocess.run([*command, "--dry-run", "--quiet", "rules", *extra]).returncode

    def refuse() -> None:
        raise EvidenceError(f"another draftgate run is using {plan.root}; wait for it to end")

    with locked(plan.root / ".jobs" / "run.lock", refuse):
        status = subprocess.run([*command, "--quiet", "all", *extra]).returncode
        publish(plan)
    return 1 if status else 0
