"""The paired timer as a job: its tables, its warm-up, and what its outputs allow it to claim."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from draftgate.analysis.exactness import exactness, unsteady_arm
from draftgate.backends.framework import GenerateBackend
from draftgate.backends.protocol import Backend
from draftgate.decoding.trace import Round
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.experiment.arms import GENERATE, ORDINARY, Arm
from draftgate.experiment.audit import Audit, Identity, Mismatch
from draftgate.experiment.job import Job
from draftgate.experiment.prompts import Encoded, prompts_of
from draftgate.experiment.target import open_reference
from draftgate.experiment.timer import time_turn
from draftgate.host.contention import watch_contention
from draftgate.settings.decoding import DecodingSettings
from draftgate.targets.protocol import Target
from draftgate.workloads.text import copied_share, loops

Condition = Literal["cold", "warmup", "measured"]


@dataclass(frozen=True, slots=True)
class RequestRow:
    request: str  # Joins the four tables.
    prompt_id: str
    stratum: str
    document: str
    arm: str
    drafter: str
    cap: int
    condition: Condition  # Cold: the arm's first call in its process.
    repeat: int
    place: int  # In the order of its turn.
    prompt_tokens: int
    output_tokens: int
    stop_reason: str
    prefill_ms: float
    total_ms: float
    peak_memory_bytes: int  # RequestKey the process, with the reference model if that is timed.
    other_cores: float
    identity: Identity
    loops: bool
    copied_share: float


@dataclass(frozen=True, slots=True)
class RequestKey:
    request: str
    prompt_id: str
    arm: str
    condition: Condition


@dataclass(frozen=True, slots=True)
class Tokens:
    tokens: list[int]


REQUESTS = Table("requests", RequestRow)
ROUNDS = Table("rounds", (RequestKey, Round))
OUTPUTS = Table("outputs", (RequestKey, Tokens), private=True)
MISMATCHES = Table("mismatches", (RequestKey, Mismatch), private=True)
TABLES = [REQUESTS, ROUNDS, OUTPUTS, MISMATCHES]


@dataclass(frozen=True, slots=True)
class Turns:
    warmups: int
    repeats: int
    generate_repeats: int = 0


class ArmTimer:
    def __init__(
        self,
        job: Job,
        target: Target,
        arms_for: Callable[[str], Sequence[Arm]],
        turns: Turns,
        expected: Mapping[str, list[int]] | None = None,
    ) -> None:
        """`arms_for(stratum)` gives the arms to time beside ordinary decoding.

        Outputs are checked against `generate`: timed here, or else its `expected` earlier tokens.
        """
        self._job, self._target, self._timing = job, target, turns
        self._expected = dict(expected or {})
        self._decoding = job.settings("decoding", DecodingSettings)
        self._seed = job.settings("seed", int)
        self._prompts = prompts_of(job, "test")
        strata = {prompt.stratum for prompt in self._prompts}
        controls = [GENERATE, ORDINARY] if turns.generate_repeats else [ORDINARY]
        self._arms = {name: [*controls, *arms_for(name)] for name in sorted(strata)}
        self._audit, self._warm = Audit(target, lambda: open_reference(job)), False

    def run(self) -> None:
        self._job.in_shards(TABLES, range(len(self._prompts)), self._shard)

    def _shard(self, index: int) -> dict[Table, list[Any]]:
        rows: dict[Table, list[Any]] = {table: [] for table in TABLES}
        if not self._warm:  # On a tune prompt, and again if the job resumes in a new process.
            tune = prompts_of(self._job, "tune")[0]
            arms = [arm for arms in self._arms.values() for arm in arms]
            self._turn(rows, index, tune, arms, "cold", 0)
            for repeat in range(self._timing.warmups):
                self._turn(rows, index, tune, arms, "warmup", repeat)
            self._warm = True
        prompt, timing = self._prompts[index], self._timing
        for repeat in range(timing.repeats):
            arms = self._arms[prompt.stratum][repeat >= timing.generate_repeats > 0 :]
            self._turn(rows, index, prompt, arms, "measured", repeat)
        return rows

    def _turn(
        self,
        rows: dict[Table, list[Any]],
        shard: int,
        prompt: Encoded,
        arms: Sequence[Arm],
        condition: Condition,
        repeat: int,
    ) -> None:
        query, named = prompt.query(self._decoding, self._seed, repeat), {a.id: a for a in arms}
        backends = {name: self._backend(arm) for name, arm in named.items()}
        with watch_contention() as others:
            calls = time_turn(backends, query, shard * self._timing.repeats + repeat)
        if GENERATE.id in calls:
            self._expected[prompt.prompt_id] = calls[GENERATE.id].result.tokens
        for name, call in calls.items():
            request, result = f"{shard}/{condition}/{repeat}/{name}", call.result
            key = RequestKey(request, prompt.prompt_id, name, condition)
            found = self._audit.check(query, result.tokens, self._expected[prompt.prompt_id])
            rows[MISMATCHES] += [(key, found.mismatch)] if found.mismatch else []
            rows[OUTPUTS].append((key, Tokens(result.tokens)))
            rows[ROUNDS] += [(key, one) for one in result.rounds]
            rows[REQUESTS].append(
                RequestRow(
                    request=request,
                    prompt_id=prompt.prompt_id,
                    stratum=prompt.stratum,
                    document=prompt.document,
                    arm=name,
                    drafter=named[name].name,
                    cap=named[name].cap,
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
                )
            )

    def _backend(self, arm: Arm) -> Backend:
        if arm is GENERATE:
            return GenerateBackend(self._audit.reference(), self._target.tokenizer)
        return arm.backend(self._target)


def identity_findings(evidence: Evidence) -> Findings:
    """Failed if an output differs by more than a near tie, or a drafter remembers its requests."""
    requests, decoding = evidence.frame("requests"), evidence.settings("decoding", DecodingSettings)
    summary = exactness(requests, decoding, "generate") | {"requests": len(requests)}
    failed = summary["mismatches"] > 0
    if not (failed or decoding.temperature) and (arm := unsteady_arm(evidence.frame("rounds"))):
        failed = True
        summary["claim"] = (
            f"{arm} drafted differently when a prompt was repeated, so its timings are void; "
            "a drafter must not learn across requests or draw unseeded numbers"
        )
    return Findings("failed" if failed else "passed", str(summary["claim"]), summary)
