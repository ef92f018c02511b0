"""Start Snakemake on the packaged workflow, from any folder."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from draftgate.errors import ConfigError, DraftgateError, EvidenceError
from draftgate.evidence.attempts import refuse_bundle
from draftgate.evidence.locks import locked
from draftgate.evidence.notes import one_line, take_notes
from draftgate.host.child import Child, signals_interrupt
from draftgate.host.keeper import Orders
from draftgate.host.threads import allowed_cpus, within_quota
from draftgate.pipeline.agenda import GROUPS, Agenda, jobs_named
from draftgate.pipeline.forecast import forecast
from draftgate.pipeline.jobs import STAGES
from draftgate.pipeline.outputs import Outputs
from draftgate.pipeline.plan import Plan
from draftgate.settings.project import PROJECT
from draftgate.study.records import Workload

_GROUPS = (*GROUPS, "report")
_CANCEL_S = 120  # For an interrupted Snakemake to cancel its cluster jobs.


@dataclass(frozen=True, slots=True)
class Order:
    """What `draftgate run` was asked for, whatever the study."""

    target: str = "all"
    cores: int | None = None
    force: bool = False
    profile: str | None = None

    def agenda(
        self, plan: Plan, shared: Collection[str] = (), *, assume_done: bool = False
    ) -> Agenda:
        """`shared` has jobs that this same command has run already, and must not force again."""
        targets = _targets(plan, self.target)
        forced = set(plan.specs) if self.target in GROUPS else jobs_named(plan, targets)
        return Agenda(
            plan, targets, forced - set(shared) if self.force else (), shared if assume_done else ()
        )


def rehearse(plan: Plan, order: Order) -> int:
    agenda = order.agenda(plan)
    print(forecast(agenda), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        command = [*_command(agenda, order, Path(scratch)), "--dry-run", "--quiet", "rules", "host"]
        return subprocess.run(command).returncode


def launch(plan: Plan, order: Order, shared: Collection[str] = ()) -> int:
    _targets(plan, order.target)  # A bad target or profile is refused before anything is made.
    if order.profile:
        _profile_folder(order.profile)
    refuse_bundle(plan.root)

    def refuse() -> None:
        raise EvidenceError(f"another draftgate run is using {plan.root}; wait for it to end")

    with locked(plan.jobs_folder / "run.lock", refuse):
        with locked(
            Outputs(plan).lock, lambda: _say(f"waits for a Snakemake that uses {plan.root}")
        ):
            take_notes(plan.jobs_folder)
        agenda = order.agenda(plan, shared)
        print(forecast(agenda), file=sys.stderr, flush=True)
        command = _command(agenda, order, plan.jobs_folder)
        faults = _snakemake(plan, command, cluster=order.profile is not None)
        try:
            from draftgate.pipeline.publish import publish

            publish(plan, of_the_log=order.target == Workload.JOB)
        except (DraftgateError, OSError) as error:
            faults.append(one_line(error))
        finally:
            for fault in faults:
                _say(fault)
    return 1 if faults else 0


def _command(agenda: Agenda, order: Order, folder: Path) -> list[str]:
    """The plan is frozen in `folder`."""
    outputs, targets = Outputs(agenda.plan), _targets(agenda.plan, order.target)
    # With its open gates for targets too, a finished job is not even listed.
    targets += [outputs.of(gate) for gate in sorted(agenda.open_gates(agenda.named))]
    command = [
        *(sys.executable, "-m", "snakemake", *targets),
        *("--snakefile", str(PROJECT / "Snakefile")),
        # Our own locks end with their process, and the links say all that there is to run.
        *("--nolock", "--rerun-incomplete", "--no-hooks", "--rerun-triggers", "mtime"),
    ]
    if order.profile:
        command += ["--profile", str(_profile_folder(order.profile))]
    if order.cores or not order.profile:
        command += ["--cores", str(order.cores or within_quota(len(allowed_cpus())))]
    if forced := [outputs.of(job) for job in agenda.jobs if job in agenda.forced]:
        command += ["--forcerun", *forced]
    return [*command, "--config", agenda.plan.as_argument(folder)]


def _targets(plan: Plan, target: str) -> list[str]:
    """A rule that runs several jobs has wildcards, so Snakemake is given their outputs."""
    if target in _GROUPS or (target in plan.specs and "." not in target):
        return [target]
    if found := [name for name in plan.specs if target in (name, name.partition(".")[0])]:
        return [Outputs(plan).of(name) for name in found]
    raise ConfigError(f"unknown target {target}; choose from {', '.join((*STAGES, *_GROUPS))}")


def _profile_folder(profile: str) -> Path:
    shipped = PROJECT / "workflow" / "profiles"
    for folder in (Path(profile).expanduser(), shipped / profile):
        if any(folder.glob("*.yaml")):
            return folder.absolute()
    names = ", ".join(sorted(path.name for path in shipped.iterdir()))
    raise ConfigError(f"--profile {profile}: give {names} or the folder of a Snakemake profile")


def _snakemake(plan: Plan, command: list[str], *, cluster: bool) -> list[str]:
    """What went wrong. Local jobs speak for themselves, so Snakemake's own output goes to a log."""
    if cluster:
        words, stdout = [*command, "--quiet", "rules"], None
        orders = Orders(words, dict(os.environ), foreground=True, grace_s=_CANCEL_S)
    else:
        (log := plan.jobs_folder / "snakemake.log").unlink(missing_ok=True)
        environment, stdout = os.environ | {"DRAFTGATE_JOB_FD": "1"}, 2
        orders = Orders([*command, "--nocolor"], environment, str(log), foreground=True)
    try:
        with signals_interrupt(), Child(orders, stdout) as snakemake:
            status = snakemake.wait()
    except KeyboardInterrupt:
        _say("interrupted; run again to resume")
        raise
    if status < 0:
        return [f"Snakemake {snakemake.ending()}; run again to resume"]
    if status:
        return take_notes(plan.jobs_folder) or [f"Snakemake failed. {snakemake.tail()}".strip()]
    return []


def _say(message: str) -> None:
    print(f"draftgate: {message}", file=sys.stderr, flush=True)
