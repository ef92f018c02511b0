"""Freeze the prompts: read, split by document, and encode once."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from draftgate.errors import InputError
from draftgate.evidence.hashing import digest
from draftgate.evidence.names import POOLED
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.experiment.job import Job
from draftgate.experiment.prompts import Encoded
from draftgate.settings.workload import SplitSettings
from draftgate.workloads.encode import encode
from draftgate.workloads.read import read_prompts
from draftgate.workloads.records import Prompt
from draftgate.workloads.shipped import shipped_prompts
from draftgate.workloads.split import refuse_overlap, split_prompts


@dataclass(frozen=True, slots=True)
class PromptRow:
    prompt_id: str
    split: str
    stratum: str
    document: str
    prompt_tokens: int | None
    overlong: bool  # And so left out.


@dataclass(frozen=True, slots=True)
class Fingerprint:
    sha256: str  # Of the ordered, encoded prompts. One hash for all gives no single prompt away.


@dataclass(frozen=True, slots=True)
class Messages:
    messages: str  # JSON
    source: str  # The id of its document, as the file gave it.


Encoder = Callable[[list[dict[str, str]]], list[int]]
PROMPTS = Table("prompts", PromptRow)
FINGERPRINT = Table("fingerprint", Fingerprint)
PROMPT_TEXT = Table("prompt_text", (Encoded, Messages), private=True)


def measure(job: Job) -> None:
    prompts, (encoder, context) = read_workload(job), local_encoder(job)
    # Up to 256 positions of the context are kept for the output.
    freeze(job, prompts, encoder, context and max(context // 2, context - 256))


def read_workload(job: Job) -> list[Prompt]:
    settings = job.settings("workload", SplitSettings)
    if job.has_input("prompts"):
        prompts = read_prompts(job.input("prompts"), fields={**settings.fields})  # type: ignore[dict-item]
        job.data_rights = settings.rights or "not stated; set workload.rights"
    else:
        prompts = shipped_prompts(Path(job.input("shipped")))
        job.data_rights = settings.rights or "model-written, CC0-1.0"
    if any(prompt.stratum == POOLED for prompt in prompts):
        raise InputError(f"the category {POOLED} is reserved for the pooled figures; rename it")
    return prompts


def local_encoder(job: Job) -> tuple[Encoder, int | None]:
    """The target's tokenizer, and its context."""
    from draftgate.targets.checkpoint import load_config, load_tokenizer  # A server needs no torch.

    config = load_config(job.input("target")).get_text_config()
    if (tokenizer := load_tokenizer(job.input("target"))) is None:
        raise InputError("target.model has no tokenizer files, so prompts cannot be encoded")
    return partial(encode, tokenizer), getattr(config, "max_position_embeddings", None)


def freeze(
    job: Job, prompts: list[Prompt], encoder: Encoder, room: int | None, unit: int = 1
) -> None:
    """`room` is the longest prompt that fits; `unit` of the encoder's numbers make one token."""
    settings = job.settings("workload", SplitSettings)
    longest = min(settings.max_prompt_tokens, room or settings.max_prompt_tokens)

    def tokens_of(prompt: Prompt) -> list[int] | None:
        tokens = encoder(prompt.messages)
        if (length := len(tokens) // unit) > longest and settings.overlong == "refuse":
            raise InputError(
                f"prompt {prompt.id} has {length} tokens, above the {longest} that "
                "workload.max_prompt_tokens and the model's context allow; set "
                "workload.overlong=skip to leave such prompts out"
            )
        return tokens if length <= longest else None

    every = len(prompts)
    pools = split_prompts(
        prompts, seed=job.settings("seed", int), train=every, tune=every, test=every
    )
    taken = {
        split: list(_take(pool, getattr(settings, f"{split}_documents"), tokens_of))
        for split, pool in pools.items()
    }
    refuse_overlap({split: [one for one, _ in taken[split]] for split in taken}, among=prompts)

    rows, texts, aliases = [], [], dict[str, str]()
    for split, members in taken.items():
        for prompt, tokens in members:
            # A user's document id may be the text itself, or a hash that confirms a guess at it.
            alias = aliases.setdefault(prompt.document, f"document-{len(aliases) + 1}")
            document = alias if job.has_input("prompts") else prompt.document
            names = prompt.id, split, prompt.stratum, document
            rows.append(PromptRow(*names, len(tokens) // unit if tokens else None, tokens is None))
            if tokens is not None:
                text = Messages(json.dumps(prompt.messages, ensure_ascii=False), prompt.document)
                texts.append((Encoded(*names, tokens), text))
    for split in ("tune", "test"):
        if all(encoded.split != split for encoded, _ in texts):
            raise InputError(f"every prompt of the {split} split is over {longest} tokens long")
    job.write(PROMPTS, rows)
    job.write(PROMPT_TEXT, texts)
    ordered = [(one.prompt_id, one.split, one.tokens) for one, _ in texts]
    job.write(FINGERPRINT, [Fingerprint(digest(ordered))])


def _take(
    pool: list[Prompt], documents: int, tokens_of: Callable[[Prompt], list[int] | None]
) -> Iterator[tuple[Prompt, list[int] | None]]:
    """Each stratum's first documents. One that is too long makes room for the next."""
    fitting: dict[str, set[str]] = defaultdict(set)
    for prompt in pool:
        own = fitting[prompt.stratum]
        if prompt.document in own or len(own) < documents:
            if (tokens := tokens_of(prompt)) is not None:
                own.add(prompt.document)
            yield prompt, tokens


def derive(evidence: Evidence) -> Findings:
    prompts = evidence.frame("prompts")
    kept, skipped = prompts[~prompts["overlong"]], int(prompts["overlong"].sum())
    counts = {split: int((kept["split"] == split).sum()) for split in ("train", "tune", "test")}
    strata = kept[kept["split"] == "test"].groupby("stratum")["document"].nunique()
    summary = {
        "prompts": counts,
        "test_documents": {str(stratum): int(count) for stratum, count in strata.items()},
        "skipped_overlong": skipped,
        "ordered_prompts_sha256": evidence.rows("fingerprint", Fingerprint)[0].sha256,
    }
    reason = ", ".join(f"{count} {split}" for split, count in counts.items())
    reason += f" prompts in {kept['stratum'].nunique()} strata"
    return Findings(
        "passed", reason + (f"; {skipped} over-long skipped" if skipped else ""), summary
    )
