"""Freeze the prompts: read, split by document, and encode once."""

import json
from dataclasses import dataclass
from pathlib import Path

from draftgate.errors import InputError
from draftgate.evidence.hashing import digest
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.settings.workload import SplitSettings
from draftgate.stages.job import Job
from draftgate.stages.parts.prompts import POOLED, Encoded
from draftgate.targets.checkpoint import load_config, load_tokenizer
from draftgate.workloads.encode import encode
from draftgate.workloads.read import read_prompts
from draftgate.workloads.shipped import shipped_prompts
from draftgate.workloads.split import refuse_overlap, split_prompts


@dataclass(frozen=True, slots=True)
class PromptRow:
    prompt_id: str
    split: str
    stratum: str
    document: str
    prompt_tokens: int
    overlong: bool  # And so left out.


@dataclass(frozen=True, slots=True)
class Fingerprint:
    sha256: str  # Of the ordered, encoded prompts. One hash for all gives no single prompt away.


@dataclass(frozen=True, slots=True)
class Messages:
    messages: str  # JSON


PROMPTS = Table("prompts", PromptRow)
FINGERPRINT = Table("fingerprint", Fingerprint)
PROMPT_TEXT = Table("prompt_text", (Encoded, Messages), private=True)


def measure(job: Job) -> None:
    settings = job.settings("workload", SplitSettings)
    if job.has_input("prompts"):
        prompts = read_prompts(job.input("prompts"), fields={**settings.fields})  # type: ignore[dict-item]
        job.data_rights = settings.rights or "not stated; set workload.rights"
    else:
        prompts = shipped_prompts(Path(job.input("shipped")))
        job.data_rights = settings.rights or "model-written, CC0-1.0"
    if any(prompt.stratum == POOLED for prompt in prompts):
        raise InputError(f"the category {POOLED} is reserved for the pooled figures; rename it")
    splits = split_prompts(
        prompts,
        seed=job.settings("seed", int),
        train=settings.train_documents,
        tune=settings.tune_documents,
        test=settings.test_documents,
    )
    refuse_overlap(splits, among=prompts)

    config = load_config(job.input("target")).get_text_config()
    if (tokenizer := load_tokenizer(job.input("target"))) is None:
        raise InputError("target.model has no tokenizer files, so prompts cannot be encoded")
    # Up to 256 positions of the context are kept for the output.
    context = getattr(config, "max_position_embeddings", None) or 2 * settings.max_prompt_tokens
    longest = min(settings.max_prompt_tokens, max(context // 2, context - 256))
    rows, texts = [], []
    for split, members in splits.items():
        for prompt in members:
            tokens, names = encode(tokenizer, prompt.messages), (prompt.id, split, prompt.stratum)
            overlong = len(tokens) > longest
            if overlong and settings.overlong == "refuse":
                raise InputError(
                    f"prompt {prompt.id} has {len(tokens)} tokens, above the {longest} that "
                    "workload.max_prompt_tokens and the model's context allow; set "
                    "workload.overlong=skip to leave such prompts out"
                )
            rows.append(PromptRow(*names, prompt.document, len(tokens), overlong))
            if not overlong:
                messages = Messages(json.dumps(prompt.messages, ensure_ascii=False))
                texts.append((Encoded(*names, prompt.document, tokens), messages))
    for split in ("tune", "test"):
        if all(encoded.split != split for encoded, _ in texts):
            raise InputError(f"every prompt of the {split} split is over {longest} tokens long")
    job.write(PROMPTS, rows)
    job.write(PROMPT_TEXT, texts)
    ordered = [(one.prompt_id, one.split, one.tokens) for one, _ in texts]
    job.write(FINGERPRINT, [Fingerprint(digest(ordered))])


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
