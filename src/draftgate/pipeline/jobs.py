"""Every job of the protocol: what it reads, and so what makes it run again."""

from collections.abc import Iterator
from pathlib import Path

from draftgate.evidence.records import Input
from draftgate.pipeline.definition import MODEL_LIBRARIES, JobDefinition
from draftgate.pipeline.inputs import Kind, local_input, model_input
from draftgate.pipeline.project import PROJECT
from draftgate.settings.root import Config

STAGES = ("workload", "verifier_gate", "lookup_baseline", "go_no_go")


def definitions(config: Config) -> Iterator[JobDefinition]:
    """Each job comes after those that it needs."""
    yield _workload(config)
    yield JobDefinition(
        name="verifier_gate",
        settings={"engine": engine_settings(config), "verifier": config.verifier},
        inputs={"target": target_input(config)},
        reads=["workload"],
        libraries=MODEL_LIBRARIES,
        on_machine=True,
    )
    yield from _baseline(config)
    yield JobDefinition(
        name="go_no_go",
        settings={"decision": config.decision, "study": config.study},
        reads=["lookup_baseline"],
    )


def target_input(config: Config, kind: Kind = "checkpoint") -> Input:
    return model_input(kind, config.target.model, config.target.revision, results_folder(config))


def engine_settings(config: Config) -> dict[str, object]:
    return config.target.model_dump(exclude={"model", "revision"})


def results_folder(config: Config) -> Path:
    return Path(config.results_dir).expanduser()


def _workload(config: Config) -> JobDefinition:
    path = config.workload.path
    source = (
        {"prompts": local_input("file", path)}
        if path
        else {"shipped": local_input("folder", PROJECT / "data")}
    )
    return JobDefinition(
        name="workload",
        settings={
            "seed": config.seed,
            "workload": config.workload.model_dump(exclude={"path"}),
            "format": "".join(Path(path).suffixes[-2:]) if path else None,  # It picks the reader.
        },
        inputs={"target": target_input(config, "tokenizer"), **source},
        libraries=("transformers", "tokenizers", "jinja2"),
    )


def _baseline(config: Config) -> Iterator[JobDefinition]:
    def on_target(name: str, reads: list[str], *, drafts: bool, **own: object) -> JobDefinition:
        settings = {"engine": engine_settings(config), "seed": config.seed, **own}
        inputs, classes = {"target": target_input(config)}, []
        if drafts:
            settings["drafters"], models = _drafters(config)
            inputs |= models
            classes = [entry.target for entry in config.active_drafters.values()]
        if name == "target_streams" and config.responses.path:
            inputs["responses"] = local_input("file", config.responses.path)
        return JobDefinition(
            name=name,
            stage="lookup_baseline",
            settings=settings,
            inputs=inputs,
            reads=["verifier_gate", *reads],
            classes=classes,
            libraries=MODEL_LIBRARIES,
            timed=True,
        )

    decoding, swept = config.decoding, ["workload", "cost_table", "target_streams"]
    yield on_target("cost_table", [], drafts=False, costs=config.costs)
    yield on_target(
        "target_streams",
        ["workload"],
        drafts=False,
        decoding=decoding,
        field=config.responses.field,
    )
    yield on_target("draft_sweep", swept, drafts=True, decoding=decoding)
    yield on_target(
        "baseline_timing",
        [*swept, "draft_sweep"],
        drafts=True,
        decoding=decoding,
        timing=config.timing,
    )
    yield JobDefinition(
        name="lookup_baseline",
        settings={"statistics": config.statistics, "seed": config.seed},
        reads=[*swept, "draft_sweep", "baseline_timing"],
    )


def _drafters(config: Config) -> tuple[dict[str, object], dict[str, Input]]:
    """The entries, with each `model` and `path` taken out to count by its content."""
    entries: dict[str, object] = {}
    inputs: dict[str, Input] = {}
    for name, entry in config.active_drafters.items():
        entries[name] = plain = entry.model_dump()
        if model := plain.pop("model", None):
            revision, results = plain.pop("revision", None), results_folder(config)
            inputs[f"{name}.model"] = model_input("checkpoint", str(model), revision, results)
        if plain.get("path"):
            path = Path(plain.pop("path")).expanduser()
            inputs[f"{name}.path"] = local_input("folder" if path.is_dir() else "file", path)
    return entries, inputs
