"""The workload, the two gates (SD-0, SD-3) and the lookup baseline (SD-1)."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from draftgate.settings.project import PROJECT
from draftgate.settings.root import Config
from draftgate.settings.stochastic import GatedSampling
from draftgate.study.definition import JobDefinition
from draftgate.study.inputs import local_input
from draftgate.subjects.engine.on_target import on_target, target_input


def workload(config: Config, *, encodes: bool = True) -> JobDefinition:
    """If it `encodes`, it reads the target's tokenizer."""
    path = config.workload.path
    source = (
        {"prompts": local_input("file", path)}
        if path
        else {"shipped": local_input("folder", PROJECT / "data")}
    )
    settings = {
        "seed": config.seed,
        "workload": config.workload.model_dump(exclude={"path"}),
        "format": "".join(Path(path).suffixes[-2:]) if path else None,  # It picks the reader.
    }
    if config.workload.later_turns:
        settings["history_tokens"] = config.decoding.max_new_tokens
        if not config.server.dialect:
            module = "subjects.engine.conversation_workload"
            return on_target(
                config, name="workload", module=module, settings=settings, inputs=source
            )
    return JobDefinition(
        name="workload",
        module="study.workload",
        settings=[settings],
        inputs=({"target": target_input(config, "tokenizer")} if encodes else {}) | source,
        libraries=("transformers", "tokenizers", "jinja2"),
    )


def verifier_gate(config: Config) -> JobDefinition:
    settings = {"verifier": config.verifier, "prompt_reuse": config.decoding.prompt_reuse}
    return on_target(
        config, name="verifier_gate", module="subjects.engine.verifier_gate", settings=settings
    )


def stochastic_gate(config: Config) -> JobDefinition:
    sampling = GatedSampling.of(config.decoding)
    settings = {"stochastic": config.stochastic, "sampling": sampling, "seed": config.seed}
    return on_target(
        config, name="stochastic_gate", module="subjects.engine.stochastic_gate", settings=settings
    )


def lookup_baseline(config: Config) -> Iterator[JobDefinition]:
    timed = partial(on_target, config, stage="lookup_baseline", timed=True)
    decoding, logs = {"decoding": config.decoding, "seed": config.seed}, config.responses
    sampled = config.decoding.sampled_share >= 0.5  # The table prices the commoner kind of pass.
    yield timed(
        name="cost_table",
        module="subjects.engine.cost_table",
        settings={"costs": config.costs, "seed": config.seed, "sampled": sampled},
    )
    yield timed(
        name="target_streams",
        module="subjects.engine.target_streams",
        settings=decoding | {"field": logs.field},
        inputs={"responses": local_input("file", logs.path)} if logs.path else {},
    )
    yield timed(
        name="draft_sweep",
        module="subjects.engine.draft_sweep",
        free_drafters=True,
        settings=decoding,
    )
    yield timed(
        name="baseline_timing",
        module="subjects.engine.baseline_timing",
        free_drafters=True,
        settings=decoding | {"timing": config.timing},
    )
    yield JobDefinition(
        name="lookup_baseline",
        module="subjects.engine.lookup_baseline",
        settings=[{"statistics": config.statistics, "seed": config.seed}],
    )
