"""The paired timer on our engine: its warm-up, and what its outputs allow it to claim."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from draftgate.backends.framework import GenerateBackend
from draftgate.backends.protocol import Backend
from draftgate.evidence.job import Job, Rows
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.host.contention import watch_contention
from draftgate.measure.ruling import Check
from draftgate.measure.timer import Call, time_turn
from draftgate.settings.decoding import DecodingSettings
from draftgate.stats.exactness import exactness, unsteady_arm
from draftgate.stats.runs import traits
from draftgate.study.prompts import Encoded, prompts_of
from draftgate.study.timed_rows import (
    MISMATCHES,
    OUTPUTS,
    REQUESTS,
    ROUNDS,
    TABLES,
    WARM_UP_TOKENS,
    Condition,
    RequestKey,
    RequestRow,
    Tokens,
    to_microseconds,
)
from draftgate.subjects.engine.arms import GENERATE, ORDINARY, Arm
from draftgate.subjects.engine.target import open_audit, open_whole
from draftgate.targets.checkpoint import load_tokenizer
from draftgate.targets.protocol import Target
from draftgate.targets.reuse import held
from draftgate.workloads.text import copied_share, in_thought, loops


@dataclass(frozen=True, slots=True)
class Visit:
    """All that is timed on one prompt."""

    prompt: Encoded
    turns: Sequence[Sequence[Arm]]  # The arms of each repeat.
    subsample: bool = False  # Its outputs are held to the reference, not just to ordinary decoding.
    generated: Sequence[Call] = ()  # From `time_generate_alone`, for the first turns.


def time_generate_alone(job: Job, prompts: Sequence[Encoded], repeats: int) -> list[list[Call]]:
    """Before the engine is loaded, so that the two copies of a large model never meet."""
    decoding, seed = job.setting("decoding", DecodingSettings), job.setting("seed", int)
    only = {GENERATE.id: GenerateBackend(open_whole(job), load_tokenizer(job.input("target")))}
    warm = prompts_of(job, "tune")[0].query(decoding, seed)
    time_turn(only, replace(warm, max_new_tokens=min(warm.max_new_tokens, WARM_UP_TOKENS)), 0)
    return [
        [time_turn(only, one.query(decoding, seed, at), 0)[GENERATE.id] for at in range(repeats)]
        for one in prompts
    ]


class ArmTimer:
    def __init__(self, job: Job, target: Target, visits: Sequence[Visit], warmups: int) -> None:
        self._job, self._target, self._visits = job, target, visits
        self._decoding = job.setting("decoding", DecodingSettings)
        self._seed = job.setting("seed", int)
        self._audit = open_audit(job, target)
        self._warm_ups: list[tuple[Condition, int]] = [("cold", 0)]
        self._warm_ups += [("warmup", repeat) for repeat in range(warmups)]

    def run(self, wanted: Callable[[Encoded, pd.DataFrame], bool] | None = None) -> None:
        """`wanted` sees the requests so far, and may pass a prompt over."""

        def is_wanted(index: int, so_far: pd.DataFrame) -> bool:
            return wanted is None or wanted(self._visits[index].prompt, so_far)

        self._job.in_shards(TABLES, range(len(self._visits)), self._shard, is_wanted)

    def _shard(self, index: int) -> Rows:
        rows: dict[Table, list[Any]] = {table: [] for table in TABLES}
        if self._warm_ups:  # On a tune prompt, and again if the job resumes in a new process.
            arms = [arm for visit in self._visits for turn in visit.turns for arm in turn]
            warm = Visit(prompts_of(self._job, "tune")[0], [arms] * len(self._warm_ups))
            self._visit(rows, index, warm, self._warm_ups, first_turn=0)
            self._warm_ups = []
        visit = self._visits[index]
        earlier = [
            one for one in self._visits[:index] if one.prompt.stratum == visit.prompt.stratum
        ]
        labels: list[tuple[Condition, int]] = [("measured", at) for at in range(len(visit.turns))]
        self._visit(rows, index, visit, labels, sum(len(one.turns) for one in earlier))
        return rows

    def _visit(
        self,
        rows: dict[Table, list[Any]],
        shard: int,
        visit: Visit,
        labels: Sequence[tuple[Condition, int]],
        first_turn: int,
    ) -> None:
        prompt, timed = visit.prompt, []
        arms = {arm.id: arm for turn in visit.turns for arm in turn}
        backends = {name: self._backend(arm) for name, arm in arms.items()}
        arms[GENERATE.id] = GENERATE
        with watch_contention() as others, held(self._target):
            for at, (turn, (condition, repeat)) in enumerate(zip(visit.turns, labels, strict=True)):
                query = prompt.query(self._decoding, self._seed, repeat)
                if condition != "measured":
                    query = replace(query, max_new_tokens=min(query.max_new_tokens, WARM_UP_TOKENS))
                calls = time_turn({a.id: backends[a.id] for a in turn}, query, first_turn + at)
                if at < len(visit.generated):
                    calls[GENERATE.id] = replace(visit.generated[at], place=len(calls))
                timed += [(condition, repeat, query, *pair) for pair in calls.items()]
        outputs = {name: call.result.tokens for *_, name, call in reversed(timed)}
        for condition, repeat, query, name, call in timed:
            request, result = f"{shard}/{condition}/{repeat}/{name}", call.result
            key = RequestKey(request, prompt.prompt_id, name, condition)
            expected, source = _held_to(result.tokens, outputs, visit.subsample)
            found = self._audit.check(query, result.tokens, expected, source)
            # Nothing was compared if this is the very output that the others are held to.
            check: Check = "none" if result.tokens is expected else found.check
            rows[MISMATCHES] += [(key, found.mismatch)] if found.mismatch else []
            rows[OUTPUTS].append((key, Tokens(result.tokens)))
            rows[ROUNDS] += [(key, to_microseconds(one)) for one in result.rounds]
            rows[REQUESTS].append(
                RequestRow(
                    request=request,
                    prompt_id=prompt.prompt_id,
                    stratum=prompt.stratum,
                    document=prompt.document,
                    arm=name,
                    drafter=arms[name].name,
                    cap=arms[name].cap,
                    condition=condition,
                    repeat=repeat,
                    place=call.place,
                    prompt_tokens=len(prompt.tokens),
                    output_tokens=len(result.tokens),
                    stop_reason=result.stop_reason,
                    prefill_ms=result.prefill_ms,
                    total_ms=result.total_ms,
                    peak_memory_bytes=call.peak_memory_bytes,
                    other_cores=others.other_cores + others.stolen_cores,
                    identity=found.identity,
                    loops=loops(result.tokens),
                    copied_share=copied_share(prompt.tokens, result.tokens),
                    check=check,
                    subsample=visit.subsample,
                    reused_tokens=result.reused_tokens,
                    in_thought=in_thought(
                        self._target.tokenizer.decode(result.tokens), at_first=prompt.opens_thought
                    ),
                )
            )

    def _backend(self, arm: Arm) -> Backend:
        if arm is GENERATE:
            return GenerateBackend(self._audit.reference(), self._target.tokenizer)
        return arm.backend(self._target)


def _held_to(
    tokens: list[int], outputs: dict[str, list[int]], subsample: bool
) -> tuple[list[int] | None, Check]:
    """None stands for the reference. It may confirm either side of a tie, so it gets only one."""
    if GENERATE.id in outputs:
        return outputs[GENERATE.id], "generate"
    if (ordinary := outputs.get(ORDINARY.id)) is None or (subsample and tokens == ordinary):
        return None, "generate"
    return ordinary, "ordinary"


def identity_findings(evidence: Evidence) -> Findings:
    """Failed if an output differs by more than a near tie, or a drafter remembers its requests."""
    requests, decoding = evidence.frame("requests"), evidence.setting("decoding", DecodingSettings)
    summary = exactness(requests, decoding) | {"requests": len(requests)} | traits(requests)
    failed = summary["mismatches"] > 0
    rounds, greedy = evidence.frame("rounds"), requests[requests["identity"] != "sampled"]
    if not failed and (arm := unsteady_arm(rounds[rounds["request"].isin(greedy["request"])])):
        failed = True
        summary["claim"] = (
            f"{arm} drafted differently when a prompt was repeated, so its timings are void; "
            "a drafter must not learn across requests or draw unseeded numbers"
        )
    return Findings("failed" if failed else "passed", str(summary["claim"]), summary)
