"""OpenVINO GenAI as a peer, in this process, on models that were exported beforehand."""

import contextlib
import importlib
import json
import sys
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from draftgate.backends.protocol import Backend, Query
from draftgate.bench.records import Settings
from draftgate.bench.tuning import Choice, Knobs
from draftgate.decoding.clock import now_ms
from draftgate.decoding.trace import Result
from draftgate.errors import ConfigError, InputError, ServerError
from draftgate.targets.checkpoint import load_config

_FOLDERS, _DRAFT_FOLDER = {16: "fp16", 8: "int8"}, "draft"
_SHAPE = ("vocab_size", "hidden_size", "num_hidden_layers")
# An empty option leaves its own default, which depends on the processor.
_KNOBS = {
    "INFERENCE_PRECISION_HINT": ("", "f32"),
    "KV_CACHE_PRECISION": ("", "bf16", "f16"),
}
_LOOKUP = {"num_assistant_tokens": ("5", "1", "2", "3", "9"), "max_ngram_size": ("3", "2", "5")}
_ASSISTED = {"num_assistant_tokens": ("3", "1", "2", "5", "7")}


class OpenVino:
    def __init__(self, folder: Path, bits: int, assisted: bool, context: int) -> None:
        self._folder, self._assisted, self._context = folder, assisted, context
        self._pipelines = weakref.WeakValueDictionary[str, _Pipeline]()
        self.name, self.bits = f"OpenVINO {_FOLDERS[bits]}", bits
        self.build = f"OpenVINO GenAI {_package('openvino_genai').__version__}"
        self.knobs: Knobs = _KNOBS
        self.speculation: Knobs = _ASSISTED if assisted else _LOOKUP

    def command(self, choice: Choice) -> str:
        lengths = [f"{knob}={value}" for knob, value in self._lengths(choice).items()]
        return " ".join([self._pipeline_name(choice), *lengths])

    @contextlib.contextmanager
    def open(self, choice: Choice) -> Iterator[Backend]:
        """A pipeline keeps nothing of a request, so choices that differ in lengths share one."""
        name = self._pipeline_name(choice)
        if (pipeline := self._pipelines.get(name)) is None:
            with _as_server_error(self.name):
                pipeline = self._pipelines[name] = _Pipeline(self._load(choice))
        backend = _Generate(self.name, pipeline, self._lengths(choice))
        try:
            yield backend
        finally:
            del backend.pipeline  # The last one frees its copy of the weights.

    def _lengths(self, choice: Choice) -> dict[str, int]:
        return {knob: int(choice[knob]) for knob in self.speculation if knob in choice}

    def _properties(self, choice: Choice) -> dict[str, Any]:
        chosen = {knob: choice[knob] for knob in self.knobs if choice[knob]}
        return {"INFERENCE_NUM_THREADS": torch.get_num_threads(), **chosen}

    def _pipeline_name(self, choice: Choice) -> str:
        words = [f"{key}={value}" for key, value in self._properties(choice).items()]
        if self._lengths(choice):
            words.append(f"draft_model={_DRAFT_FOLDER}" if self._assisted else "prompt_lookup=True")
        return " ".join(["LLMPipeline", _FOLDERS[self.bits], *words])

    def _load(self, choice: Choice) -> Any:
        genai, properties = _package("openvino_genai"), self._properties(choice)
        if self._lengths(choice) and self._assisted:
            draft = genai.draft_model(self._folder / _DRAFT_FOLDER, "CPU", **properties)
            properties["draft_model"] = draft
        elif self._lengths(choice):
            properties["prompt_lookup"] = True
        scheduler = genai.SchedulerConfig()
        scheduler.enable_prefix_caching, scheduler.max_num_batched_tokens = False, self._context
        path = self._folder / _FOLDERS[self.bits]
        return genai.LLMPipeline(path, "CPU", scheduler_config=scheduler, **properties)


class _Pipeline:
    """The package's own class takes no weak reference."""

    def __init__(self, inner: Any) -> None:
        self.generate = inner.generate
        self.stop_ids = inner.get_generation_config().stop_token_ids


class _Generate:
    def __init__(self, name: str, pipeline: _Pipeline, lengths: dict[str, int]) -> None:
        self._name, self.pipeline, self._lengths = name, pipeline, lengths

    def answer(self, query: Query) -> Result:
        config = _package("openvino_genai").GenerationConfig(
            max_new_tokens=query.max_new_tokens,
            stop_token_ids=self.pipeline.stop_ids,
            **self._lengths,
        )
        prompt = _package("openvino").Tensor(np.array([query.prompt], dtype=np.int64))
        began_ms = now_ms("cpu")
        with _as_server_error(self._name):
            done = self.pipeline.generate(prompt, config)
        total_ms, tokens = now_ms("cpu") - began_ms, list(done.tokens[0])
        reason = "length" if len(tokens) >= query.max_new_tokens else "eos"
        return Result(tokens, reason, [], done.perf_metrics.get_ttft().mean, total_ms)


def check_exports(settings: Settings) -> None:
    """Before any work: the package is there, and each folder holds the right model's shape."""
    _package("openvino_genai")
    models = {_FOLDERS[bits]: (settings.model, settings.revision) for bits in settings.peer_bits}
    if settings.assistant:
        models[_DRAFT_FOLDER] = (settings.assistant, None)
    for name, (model, revision) in models.items():
        folder, config = Path(str(settings.openvino), name), load_config(model, revision)
        try:
            exported = json.loads((folder / "config.json").read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(
                f"{folder} holds no exported model; see docs/reference/benchmark.md"
            ) from error
        if any(exported[key] != getattr(config, key, None) for key in _SHAPE if key in exported):
            raise InputError(f"{folder} is an export of another model than {model}")


def _package(name: str) -> Any:
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # Nothing is sent.
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ConfigError("--openvino needs the package openvino-genai") from error


@contextlib.contextmanager
def _as_server_error(name: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = (str(error).strip().splitlines() or ["no cause was given"])[-1]
        raise ServerError(f"{name} failed: {cause}") from error
