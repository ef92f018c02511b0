"""What planning must know of the prompts: how many, how long, and with which settings."""

import contextlib
import json
import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from pydantic import BaseModel, ValidationError

from draftgate.errors import ConfigError, InputError
from draftgate.evidence.hashing import cache_folder, digest, write_text
from draftgate.evidence.source import Sources
from draftgate.settings.decoding import DecodingSettings, Logged
from draftgate.settings.project import PROJECT
from draftgate.settings.root import Config
from draftgate.settings.workload import WorkloadSettings
from draftgate.study.inputs import local_input, model_input
from draftgate.study.kept_log import sampled_log
from draftgate.targets.sources import TINY, local_folder
from draftgate.workloads.records import OwnSettings, Prompt
from draftgate.workloads.sample import MOST_REPEATS
from draftgate.workloads.shipped import shipped_strata
from draftgate.workloads.strata import by_length

_LETTERS_A_TOKEN, _TEMPLATE_TOKENS = 3.5, 30
_WORTH_REMEMBERING_S = 0.25


class Survey(BaseModel):
    documents: list[int]  # In each stratum of the file.
    per_document: float  # Prompts.
    tokens: float  # Of a mean prompt.
    answer_tokens: float | None  # Of a mean logged answer.
    settings: list[tuple[OwnSettings, int]]  # With their requests. A stop string is left blank.

    def prompts(self, documents: float | None, share: float) -> float:
        """If each stratum gives so many documents, from a split that has this share of them."""
        most = documents or float("inf")
        return self.per_document * sum(min(most, round(share * n)) for n in self.documents)


def survey(config: Config) -> Survey:
    settings, bodies = config.workload, bool(config.server.dialect)
    if not settings.path:
        return _of(shipped_strata(PROJECT / "data", settings.shipped), settings)
    path = Path(settings.path).expanduser().absolute()
    content = local_input("log", path).digest
    state = [content, settings.model_dump(), bodies, Sources().hashes([__name__])]
    note = cache_folder() / "surveys" / digest(state)
    with contextlib.suppress(OSError, ValidationError):
        if not (noted := note.read_bytes()):
            raise InputError(f"{path} cannot be read; `draftgate run workload` says why")
        return Survey.model_validate_json(noted)
    began, text = time.monotonic(), None
    try:
        prompts = sampled_log(path, content, settings, config.results, bodies=bodies).prompts
        found = _of(by_length(prompts)[0] if settings.by_length else prompts, settings)
        text = found.model_dump_json()
    except InputError as error:
        text = None if isinstance(error.__context__, OSError) else ""  # That may pass.
        raise
    finally:
        with contextlib.suppress(OSError):
            if text is not None and time.monotonic() - began > _WORTH_REMEMBERING_S:
                write_text(note, text)
    return found


def with_logged_settings(config: Config) -> Config:
    """`decoding.from_log` keeps only what the log has, and `decoding.logged` sums that up."""
    decoding = config.decoding
    if not decoding.from_log:
        return config
    try:
        found = survey(config)
    except InputError:  # The workload job says what is wrong with the file.
        return config
    used = [
        name
        for name in decoding.from_log
        if (config.server.dialect and name in decoding.unset)
        or any(getattr(own, name) is not None for own, _ in found.settings)
        or (name == "max_tokens" and name in decoding.unset and found.answer_tokens)
    ]
    assumed = decoding
    if "temperature" in decoding.unset and config.server.dialect:  # Most servers sample.
        assumed = decoding.model_copy(update={"temperature": 1.0})
    elif "temperature" in decoding.unset and not config.subject:
        assumed = decoding = decoding.model_copy(update={"temperature": _temperature(config)})
    logged = _logged(found, assumed) if used else None
    try:
        decoding = DecodingSettings.model_validate(
            dict(decoding) | {"from_log": used, "logged": logged}
        )
    except ValidationError as error:
        raise ConfigError(f"decoding: {error.errors()[0]['ctx']['error']}") from None
    return config.model_copy(update={"decoding": decoding})


def _temperature(config: Config) -> float:
    """The checkpoint's own, with which a server would answer a request that gives none."""
    target = config.target
    if target.model == TINY:
        return 0.0
    planned = model_input("tokenizer", target.model, target.revision, config.results)
    file = (
        local_folder(planned.location, planned.revision, weights=False) / "generation_config.json"
    )
    try:
        own = json.loads(file.read_bytes()) if file.exists() else {}
        return float(own.get("temperature", 1.0)) if own.get("do_sample") else 0.0
    except (ValueError, TypeError, AttributeError):
        raise InputError(f"{file} is not a generation config") from None


def _logged(found: Survey, decoding: DecodingSettings) -> Logged:
    sampled, requests, tokens = Counter[tuple[float, int | None, float | None]](), 0, 0.0
    for own, count in found.settings:
        asked = decoding.for_request(own)
        requests += count
        tokens += count * min(asked.max_tokens or 0, found.answer_tokens or float("inf"))
        if asked.temperature:
            sampled[asked.temperature, asked.top_k, asked.top_p] += count
    temperature, top_k, top_p = max(sampled, key=sampled.__getitem__, default=(0.0, None, None))
    return Logged(
        sampled_share=sampled.total() / requests,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        output_tokens=tokens / requests,
    )


def _of(prompts: Sequence[Prompt], settings: WorkloadSettings) -> Survey:
    strata = defaultdict[str, Counter[str]](Counter)
    for prompt in prompts:
        strata[prompt.stratum][prompt.document] += 1 + len(
            prompt.later_turns[: settings.later_turns]
        )
    sizes = [min(size, MOST_REPEATS) for own in strata.values() for size in own.values()]
    tokens = fmean(
        min(p.letters / _LETTERS_A_TOKEN, settings.max_prompt_tokens or math.inf) for p in prompts
    )
    answers = [one.answer_tokens for one in prompts if one.answer_tokens]
    blanked = Counter[OwnSettings]()
    for prompt in prompts:
        own = prompt.settings
        blanked[replace(own, stop=("",)) if own.stop else own] += prompt.weight
    return Survey(
        documents=[len(own) for own in strata.values()],
        per_document=fmean(sizes),
        tokens=tokens + _TEMPLATE_TOKENS,
        answer_tokens=fmean(answers) if answers else None,
        settings=list(blanked.items()),
    )
