"""SD-1: the target's own outputs. Train ones feed the n-gram drafters; tune ones are replayed."""

import time
from dataclasses import dataclass
from pathlib import Path

from draftgate.backends.engine import EngineBackend
from draftgate.errors import InputError
from draftgate.evidence.job import Job, Rows
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.study.prompts import Encoded, prompts_of, texts_of
from draftgate.study.records import Requests, WorkloadJob
from draftgate.subjects.engine.records import Streams, StreamsJob
from draftgate.subjects.engine.target import certified_modes, open_certified
from draftgate.targets.protocol import Target
from draftgate.workloads.responses import read_responses
from draftgate.workloads.text import loops


@dataclass(frozen=True, slots=True)
class Stream:
    prompt_id: str
    split: str
    tokens: list[int]


@dataclass(frozen=True, slots=True)
class StreamCost:
    prompt_id: str
    split: str
    stratum: str
    prompt_tokens: int
    output_tokens: int
    loops: bool
    seconds: float  # Its share of its batch's time.


@dataclass(frozen=True, slots=True)
class Response:
    tokens: list[int]


@dataclass(frozen=True, slots=True)
class LogCost:
    responses: int
    left_out: int | None  # Answers about tune or test documents. None: no prompts to check.
    tokens: int
    seconds: float


STREAMS = Table("streams", Stream, private=True)
STREAM_COSTS = Table("stream_costs", StreamCost)
RESPONSES = Table("responses", Response, private=True)
LOG_COST = Table("log_cost", LogCost)
_BATCH = 12


def measure(job: Job) -> None:
    target, prompts = open_certified(job), prompts_of(job, "train", "tune")
    decoding, seed = job.settings(Requests).decoding, job.settings(Requests).seed
    _read_logs(job, target)
    limit = target.info.context_limit
    longest = max(
        prompts_of(job, "train", "tune", "test"),
        key=lambda one: len(one.tokens) + one.query(decoding).max_new_tokens,
    )
    if limit and len(longest.tokens) + longest.query(decoding).max_new_tokens > limit:
        raise InputError(
            f"prompt {longest.prompt_id} ({len(longest.tokens)} tokens) and "
            f"decoding.max_new_tokens do not fit the context of {limit}; lower the latter, or "
            "workload.max_prompt_tokens"
        )

    def decode(group: list[Encoded]) -> Rows:
        began, queries = time.perf_counter(), [one.query(decoding, seed) for one in group]
        results = EngineBackend(target).answer_all(queries, len(group))
        seconds = (time.perf_counter() - began) / len(group)
        outputs = [(one, result.tokens) for one, result in zip(group, results, strict=True)]
        return {
            STREAMS: [Stream(one.prompt_id, one.split, tokens) for one, tokens in outputs],
            STREAM_COSTS: [
                StreamCost(
                    prompt_id=one.prompt_id,
                    split=one.split,
                    stratum=one.stratum,
                    prompt_tokens=len(one.tokens),
                    output_tokens=len(tokens),
                    loops=loops(tokens),
                    seconds=seconds,
                )
                for one, tokens in outputs
            ],
        }

    size = _BATCH if "batch" in certified_modes(job) else 1
    groups = [prompts[start : start + size] for start in range(0, len(prompts), size)]
    job.in_shards([STREAMS, STREAM_COSTS], groups, decode)


def _read_logs(job: Job, target: Target) -> None:
    began, responses = time.perf_counter(), []
    left_out: int | None = 0
    if job.has_input("responses"):
        read_as = job.upstream("workload").settings(WorkloadJob).workload
        path, field = Path(job.input("responses")), job.settings(StreamsJob).field
        held_out = texts_of(job, "tune", "test")
        texts, left_out = read_responses(
            path, field, held_out, dict(read_as.fields.items()), read_as.encoding
        )
        responses = [target.tokenizer.encode(text, add_special_tokens=False) for text in texts]
    tokens, seconds = sum(map(len, responses)), time.perf_counter() - began
    job.write(RESPONSES, map(Response, responses))
    job.write(LOG_COST, [LogCost(len(responses), left_out, tokens, seconds)])


def derive(evidence: Evidence) -> Findings:
    costs, (logs,) = evidence.frame("stream_costs"), evidence.rows("log_cost", LogCost)
    train = costs[costs["split"] == "train"]
    summary = Streams(
        train_tokens=train["output_tokens"].sum(),
        train_seconds=train["seconds"].sum(),
        logged_tokens=logs.tokens,
        logged_seconds=logs.seconds,
        logged_left_out=logs.left_out,
    )
    reason = f"{len(costs)} outputs; n-grams from {summary.train_tokens} train tokens"
    if logs.left_out is None:
        reason += f" and {logs.tokens} logged ones, NOT CHECKED against the held-out prompts"
    elif logs.responses or logs.left_out:
        reason += f" and {logs.tokens} logged ones ({logs.left_out} held-out responses left out)"
    return Findings("passed", reason, summary)
