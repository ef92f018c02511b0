"""Write one arm of a finished study as a folder, and check that it drafts as it did there."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from draftgate.backends.engine import EngineBackend
from draftgate.backends.servers.llama_cpp import LlamaCpp
from draftgate.backends.servers.running import dialect_of
from draftgate.drafters.exported import load_exported, needs_trust, write_exported
from draftgate.drafters.learned.eagle import EagleDrafter
from draftgate.drafters.learned.eagle_gguf import write_head_gguf
from draftgate.drafters.recipe import Recipe
from draftgate.errors import ConfigError, EvidenceError
from draftgate.evidence.job import Job
from draftgate.evidence.names import PILOT_PREFIX, POOLED
from draftgate.evidence.records import Spec
from draftgate.evidence.view import Finished
from draftgate.host.progress import say
from draftgate.pilot.candidates import entry_recipe, pilot_recipes
from draftgate.pilot.contest import TEACHER_NGRAMS
from draftgate.pilot.records import Candidates, PilotSweep
from draftgate.pilot.served.arms import tried
from draftgate.pilot.served.records import BASE, HeadGate, Heads, HeadSweep
from draftgate.pilot.server_flags import head_commands, path_for
from draftgate.settings.baseline import DECLARED
from draftgate.study.prompts import prompts_of
from draftgate.study.records import Requests
from draftgate.subjects.engine.arms import free_recipes
from draftgate.subjects.engine.records import Swept
from draftgate.subjects.engine.target import open_target
from draftgate.subjects.server.records import Gate, OnServers, endpoints_in
from draftgate.targets.protocol import Target

_REPLAYS = 2


@dataclass(frozen=True, slots=True)
class Exported:
    arm: str
    recipe: Recipe
    needs_trust: bool
    replayed: int  # Timed requests whose rounds the folder was seen to repeat.
    for_servers: dict[str, str]  # Flags by their labels, if it is an EAGLE-3 head.
    on_server: bool  # The study tried it there.


def export_arm(jobs: Mapping[str, Finished], name: str, destination: Path) -> Exported:
    """`name` is an arm, or a drafter, which stands for its best cap on the tune split."""
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise ConfigError(f"{destination} exists already; remove it, or choose another name")
    arm, source, recipe = _of_server(jobs, name) or _of_engine(jobs, name)
    drafter, _, cap = arm.partition("@")
    target, destination, commands = open_target(source), destination.resolve(), {}
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=destination.parent) as scratch:
        (made := Path(scratch, "drafter")).mkdir()
        write_exported(made, recipe, arm, int(cap), target)
        replayed = _replay(jobs, made, arm, target)
        if recipe.learned and isinstance(head := recipe.learned(target), EagleDrafter):
            write_head_gguf(made / LlamaCpp.HEAD_FILE, head.model)
            commands = head_commands(destination)
        made.replace(destination)
    for key, read in jobs[source.ingredients.job].manifest.inputs.items():
        if key.startswith(f"{drafter}.{DECLARED}"):
            say(arm, f"needs {read.location} to stay: no argument names it, so it is not copied")
    if on_server := bool(commands and _passed(jobs, HeadSweep.JOB)):
        commands = _as_gated(jobs, destination)
    return Exported(arm, recipe, needs_trust(recipe), replayed, commands, on_server)


def _as_gated(jobs: Mapping[str, Finished], head: Path) -> dict[str, str]:
    """The flags that the study chose for its server. None that did not pass the gate."""
    if not _passed(jobs, HeadGate.JOB):
        return {}
    sweep = jobs[HeadSweep.JOB]
    dialect, chosen = (
        dialect_of(sweep.settings(OnServers).client),
        sweep.manifest.summary_as(HeadSweep),
    )
    listed = tried(sweep, dialect, lambda _: path_for(dialect, head))
    return {dialect.NAME: next(one.flags for one in listed if one.arm == chosen.arm)}


def _of_server(jobs: Mapping[str, Finished], name: str) -> tuple[str, Job, Recipe] | None:
    """The head that a server study trained, if that is what `name` means."""
    if name.removeprefix(PILOT_PREFIX).partition("@")[0] != BASE or not _passed(jobs, Heads.JOB):
        return None
    source = _reopened(jobs[Heads.JOB])
    entry = source.settings(Candidates).arms[BASE]
    return f"{PILOT_PREFIX}{BASE}@{max(entry.caps)}", source, entry_recipe(source, entry)


def _of_engine(jobs: Mapping[str, Finished], name: str) -> tuple[str, Job, Recipe]:
    drafter = (arm := _chosen(jobs, name)).partition("@")[0]
    of_pilot = drafter.startswith(PILOT_PREFIX) or drafter == TEACHER_NGRAMS
    sweep = _reopened(jobs[PilotSweep.JOB if of_pilot else Swept.JOB])
    return arm, sweep, (pilot_recipes if of_pilot else free_recipes)(sweep)[drafter][0]


def _chosen(jobs: Mapping[str, Finished], name: str) -> str:
    arms = [
        row.arm
        for job in _passed(jobs, Swept.JOB, PilotSweep.JOB)
        for row in sorted(job.records("predictions"), key=lambda row: row.rank)
        if row.stratum == POOLED
    ]
    for spelt in (name, PILOT_PREFIX + name):
        if found := [arm for arm in arms if spelt in (arm, arm.partition("@")[0])]:
            return str(found[0])
    if Gate.JOB in jobs and (server := endpoints_in(jobs[Gate.JOB].manifest).get(name)):
        line = server.line or server.url
        raise ConfigError(f"{name} is a server, so there is nothing to load. It is: {line}")
    arms += [BASE] * len(_passed(jobs, Heads.JOB))
    if not arms:
        raise EvidenceError("that study has no drafter yet; run lookup_baseline first")
    raise ConfigError(f"that study has no arm {name}; choose from {', '.join(sorted(arms))}")


def _passed(jobs: Mapping[str, Finished], *names: str) -> list[Finished]:
    return [
        jobs[name] for name in names if name in jobs and jobs[name].manifest.verdict == "passed"
    ]


def _reopened(done: Finished) -> Job:
    """For its inputs, which must still be the bytes that it read. Nothing is written."""
    manifest = done.manifest
    spec = Spec(
        stage=manifest.stage,
        module=manifest.module,
        classes=[],
        ingredients=manifest.ingredients,
        inputs=manifest.inputs,
        gates={},
        timed=False,
        threads=manifest.threads,
        config=manifest.config,
        overrides=manifest.overrides,
    )
    return Job(done.folder, spec, manifest.upstream, manifest.gates)


def _replay(jobs: Mapping[str, Finished], folder: Path, arm: str, target: Target) -> int:
    drafter = load_exported(folder, target, trust=True)
    backend, replayed = EngineBackend(target, drafter, drafter.measured_cap), 0
    for timing in _passed(jobs, "baseline_timing", "pilot_timing"):
        requests, rounds = timing.frame("requests"), timing.frame("rounds")
        prompts = {one.prompt_id: one for one in prompts_of(timing, "test")}
        sent = timing.settings(Requests)
        own = requests[(requests["arm"] == arm) & (requests["condition"] == "measured")]
        for row in own.iloc[: _REPLAYS - replayed].itertuples():
            query = prompts[row.prompt_id].query(sent.decoding, sent.seed, row.repeat)
            result = backend.answer(query)
            then = rounds.loc[rounds["request"] == row.request, ["drafted", "accepted"]]
            if [[one.drafted, one.accepted] for one in result.rounds] != then.to_numpy().tolist():
                raise EvidenceError(
                    f"{arm} no longer drafts as it did on {row.prompt_id}: its code or the machine "
                    "has changed. Run the study again, and export that"
                )
            replayed += 1
    return replayed
