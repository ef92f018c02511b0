"""The three jobs of `draftgate check`. They have a folder of their own, so no study is touched."""

import contextlib
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from draftgate.backends.servers.containers import Container
from draftgate.errors import ConfigError, EvidenceError
from draftgate.evidence.attempts import refuse_bundle
from draftgate.evidence.faults import faults_against
from draftgate.evidence.layout import evidence_link
from draftgate.evidence.locks import locked
from draftgate.evidence.notes import take_notes
from draftgate.evidence.public import PUBLIC_OUTPUT
from draftgate.evidence.records import Manifest, Spec
from draftgate.evidence.store import Store
from draftgate.evidence.view import Finished
from draftgate.host.child import Child, signals_interrupt
from draftgate.host.keeper import Orders
from draftgate.pipeline.outputs import write_spec
from draftgate.pipeline.plan import RUNNER, Plan
from draftgate.pipeline.rules import Edges
from draftgate.report.check import Item, items
from draftgate.settings.overrides import Setting
from draftgate.settings.root import Config
from draftgate.settings.server import Endpoint
from draftgate.stats.outcomes import Serve
from draftgate.stats.slowdown import Outcome
from draftgate.study.records import Workload
from draftgate.study.verdicts import Decision
from draftgate.subjects.server.jobs import ServerStudy, parted
from draftgate.subjects.server.records import Check, Gate

FOLDER = "check"
_BRIEF = {
    "server.gate.prompts": 2,
    "server.gate.max_new_tokens": 16,
    "server.gate.noise_samples": 32,
    "server.gate.noise_multiple": 3.0,  # Short outputs show less of the noise's tail.
    "server.gate.draws": 20,
    "server.warm_requests": 2,
}
_JOBS = (Workload.JOB, Gate.JOB, Check.JOB)


def check_plan(
    config: Config,
    overrides: Sequence[Setting],
    old: Endpoint | None,
    tolerance: float,
    *,
    full: bool,
) -> Plan:
    if not config.server.dialect:
        raise ConfigError("check needs a server; give a --configfile with server.dialect")
    refuse_bundle(config.results)
    own = {
        "results_dir": str(config.results / FOLDER),
        "server.local_tokenizer": False,
        "server.pilot": False,
        **_arms(config),
    }
    brief = [] if full else [Setting.of(*pair) for pair in _BRIEF.items()]
    plan = Plan([*brief, *overrides, *(Setting.of(*pair) for pair in own.items())])
    study = ServerStudy(plan.config)
    plan.specs[Gate.JOB] = plan.spec(study.gate(brief=not full), Edges(_JOBS[:1]))
    plan.specs[Check.JOB] = plan.spec(study.check(old, tolerance), Edges(_JOBS[:2]))
    return plan


def _arms(config: Config) -> dict[str, object]:
    """Those that the settings name, or else the command's own, or else the last study's choice."""
    server = config.server
    own: dict[str, object] = {"server.presets": server.presets or [], "server.draft_model": None}
    # A draft model has no flags until a study has searched for them.
    only_presets = server.presets and not server.draft_models
    if server.given_arms or only_presets or parted(server.ordinary)[1]:
        return own
    advice = "name the flags that you serve, as in server.arms.served.flags=..."
    for study in sorted(_decisions(config.results), key=lambda one: one.finished, reverse=True):
        earlier, decision = study.config["server"], study.summary_as(Decision)
        flags = decision.launch and earlier["dialect"] == server.dialect and decision.launch.flags
        if flags and _arguments(earlier["ordinary"]["command"]) == _arguments(
            server.ordinary.command
        ):
            if decision.overall and decision.overall.verdict is Serve.OFF:
                raise ConfigError(f"the latest study advised against speculation; {advice}")
            return own | {f"server.arms.{decision.arm}.flags": flags}
    raise ConfigError(
        f"no study in {config.results} has chosen flags for this command. Run one, or {advice}"
    )


def _decisions(results: Path) -> Iterator[Manifest]:
    for folder in Store(results).finished(Decision.JOB):
        with contextlib.suppress(EvidenceError):
            if (found := Manifest.read(folder)).verdict == "passed" and "server" in found.config:
                yield found


def _arguments(command: str | None) -> list[str]:
    """An upgrade may move the program, or name another image."""
    words = shlex.split(command or "")
    container = Container.of(words)
    return container.arguments if container else words[1:]


def run_check(plan: Plan) -> list[Item]:
    """Only the frozen workload is ever taken from an earlier check."""

    def refuse() -> None:
        raise EvidenceError(f"another draftgate check is using {plan.root}; wait for it to end")

    found, stopped = dict[str, Finished](), []
    with locked(plan.jobs_folder / "run.lock", refuse):
        for spec in (plan.specs[name] for name in _JOBS):
            newest = plan.store().newest(spec.name, spec.key)
            status = _run(
                plan,
                spec.model_copy(
                    update={"supersedes": None if spec.name == Workload.JOB else newest}
                ),
            )
            store = plan.store()
            standing = store.standing(spec.name, spec.key)
            is_new = store.newest(spec.name, spec.key) > newest
            if is_new and standing.manifest and standing.folder:
                found[spec.name] = Finished(standing.folder)
            if status:
                reason = standing.reason if is_new else "it did not start; the terminal says why"
                if is_new or not faults_against(spec, plan.root):
                    stopped = [Item(spec.name, "run", Outcome.CANNOT_TELL, reason)]
                break
    faults = [fault for name in _JOBS for fault in faults_against(plan.specs[name], plan.root)]
    return [*items(found.get(Gate.JOB), found.get(Check.JOB), faults), *stopped]


def _run(plan: Plan, spec: Spec) -> int:
    write_spec(plan, spec)
    words = [sys.executable, "-m", RUNNER, str(evidence_link(plan.root, spec.name, spec.key))]
    environment = os.environ | {PUBLIC_OUTPUT: "1"}
    with signals_interrupt(), Child(Orders(words, environment, foreground=True)) as job:
        status = job.wait()
    for note in take_notes(plan.jobs_folder):
        print(f"draftgate: {note}", file=sys.stderr)
    return status
