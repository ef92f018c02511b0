"""The jobs that a server study's pilot has, besides teacher data and training."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from draftgate.evidence.names import CURVE_MARK
from draftgate.evidence.records import Input, Record
from draftgate.pilot import jobs as pilot
from draftgate.pilot.records import DrafterPilot
from draftgate.pilot.served import records
from draftgate.pilot.served.records import BASE, HEAD_TIMING, SAME_MODEL, WHOLE
from draftgate.settings.root import Config
from draftgate.settings.server import ORDINARY
from draftgate.study.definition import JobDefinition
from draftgate.study.inputs import model_input
from draftgate.study.records import Intervals
from draftgate.subjects.engine import jobs as engine
from draftgate.subjects.engine.on_target import on_target

if TYPE_CHECKING:
    from draftgate.subjects.server.jobs import ServerStudy

# With `server.local_tokenizer`, the study has these jobs of our own engine too.
_OF_ENGINE = ("cost_table", "draft_sweep", "lookup_baseline", "prefix_cache_gate")


def gates(config: Config, servers: "ServerStudy") -> Iterator[JobDefinition]:
    """The checkpoint is the server's model, and our engine may write its teacher data."""
    job = JobDefinition(
        name=SAME_MODEL,
        module="pilot.served.same_model",
        stage="verifier_gate",
        inputs=_sizes(config),
    )
    yield servers.on_servers(job, [ORDINARY])
    reuses = config.decoding.prompt_reuse and config.server.local_tokenizer
    decoding = config.decoding.model_copy(update={"prompt_reuse": reuses})
    yield from engine.verifier_gate(config.model_copy(update={"decoding": decoding}))


def jobs(config: Config, servers: "ServerStudy") -> Iterator[JobDefinition]:
    alone = {"bases": [BASE], "curves": [BASE], "variants": {}, "merged": []}
    config = config.model_copy(update={"pilot": config.pilot.model_copy(update=alone)})
    plan = replace(pilot.plan(config), module="pilot.served.plan", inputs=_sizes(config))
    yield servers.on_servers(replace(plan, without=_OF_ENGINE), [ORDINARY])
    costly = [*pilot.data_and_training(config)]
    yield from costly
    yield pilot.quality(config)
    curve = [job.name for job in costly if job.name.startswith(WHOLE + CURVE_MARK)]
    candidates, asked = pilot.candidates(config), records.HeadJob(prompts=config.pilot.prompts)
    yield on_target(
        config,
        name=records.Heads.JOB,
        module="pilot.served.export",
        stage=DrafterPilot.JOB,
        settings=[candidates, records.ExportJob(head_file=servers.dialect.HEAD_FILE, curve=curve)],
        parts=[*curve, WHOLE],
    )

    def on_servers(name: str, module: str, *settings: Record) -> JobDefinition:
        job = servers.chain.timed(name, f"pilot.served.{module}", *settings)
        return replace(job, stage=DrafterPilot.JOB)

    yield on_servers(records.HeadSweep.JOB, "sweep", asked)
    yield on_servers(records.HeadGate.JOB, "gate")
    yield on_servers(HEAD_TIMING, "timing", asked)
    yield JobDefinition(
        name=DrafterPilot.JOB,
        module="pilot.served.outcome",
        settings=[candidates, Intervals(seed=config.seed, statistics=config.statistics)],
        parts=[job.name for job in costly],
        without=_OF_ENGINE,
    )
    yield pilot.verdict(config)


def _sizes(config: Config) -> dict[str, Input]:
    """The target's config and tokenizer, without its weights."""
    target = config.target
    return {"target": model_input("tokenizer", target.model, target.revision, config.results)}
