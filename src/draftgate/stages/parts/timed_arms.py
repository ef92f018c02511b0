"""Time arms on the test split: paired, counterbalanced, and checked against `generate`."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import torch

from draftgate.decoding.trace import Result, Round
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.measure.contention import watch_contention
from draftgate.measure.identity import Mismatch, compare
from draftgate.measure.memory import restart_peak, stretch_peak_bytes
from draftgate.measure.timing import counterbalanced, time_generate, time_request
from draftgate.settings.decoding import DecodingSettings
from draftgate.stages.job import Job
from draftgate.stages.parts.arms import Arm
from draftgate.stages.parts.engine import open_reference
from draftgate.stages.parts.prompts import Encoded, prompts_of
from draftgate.targets.protocol import Target
from draftgate.workloads.text import copied_share, loops

GENERATE, ORDINARY = Arm("generate"), Arm("ordinary")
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
    peak_memory_bytes: int  # Of the process, with the reference model if that is timed.
    other_cores: float
    identity: Literal["identical", "near_tie", "mismatch", "sampled"]
    loops: bool
    copied_share: float


@dataclass(frozen=True, slots=True)
class Of:
    request: str
    prompt_id: str
    arm: str
    condition: Condition


@dataclass(frozen=True, slots=True)
class Tokens:
    tokens: list[int]


REQUESTS = Table("requests", RequestRow)
ROUNDS = Table("rounds", (Of, Round))
OUTPUTS = Table("outputs", (Of, Tokens), private=True)
MISMATCHES = Table("mismatches", (Of, Mismatch), private=True)
TABLES = [REQUESTS, ROUNDS, OUTPUTS, MISMATCHES]


@dataclass(frozen=True, slots=True)
class _Call:
    arm: Arm
    condition: Condition
    repeat: int
    place: int
    result: Result
    peak_memory_bytes: int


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
        self._warm = False

    @cached_property
    def _reference(self) -> Any:
        return open_reference(self._job)

    def run(self) -> None:
        self._job.in_shards(TABLES, range(len(self._prompts)), self._shard)

    def _shard(self, index: int) -> dict[Table, list[Any]]:
        rows: dict[Table, list[Any]] = {table: [] for table in TABLES}
        if not self._warm:  # On a tune prompt, and again if the job resumes in a new process.
            arms = list({arm.id: arm for arms in self._arms.values() for arm in arms}.values())
            turns: list[tuple[Condition, int, list[Arm]]] = [("cold", 0, arms)]
            turns += [("warmup", repeat, arms) for repeat in range(self._timing.warmups)]
            self._run_turns(index, prompts_of(self._job, "tune")[0], turns, rows)
            self._warm = True
        prompt, repeats = self._prompts[index], self._timing.repeats
        before = sum(other.stratum == prompt.stratum for other in self._prompts[:index])
        turns = []
        for repeat in range(repeats):
            order = counterbalanced(self._arms[prompt.stratum], before * repeats + repeat)
            if repeat >= self._timing.generate_repeats > 0:
                order.remove(GENERATE)
            turns.append(("measured", repeat, order))
        self._run_turns(index, prompt, turns, rows)
        return rows

    def _run_turns(
        self,
        shard: int,
        prompt: Encoded,
        turns: Sequence[tuple[Condition, int, list[Arm]]],
        rows: dict[Table, list[Any]],
    ) -> None:
        calls = []
        with watch_contention() as contention:
            for condition, repeat, order in turns:
                for place, arm in enumerate(order):
                    restart_peak()
                    result = self._call(arm, prompt, prompt.seed(self._seed, repeat))
                    calls.append(_Call(arm, condition, repeat, place, result, stretch_peak_bytes()))
        generated = (call.result.tokens for call in calls if call.arm is GENERATE)
        expected = next(generated, None) or self._expected[prompt.prompt_id]
        for call in calls:
            name = f"{shard}/{call.condition}/{call.repeat}/{call.arm.id}"
            key = Of(name, prompt.prompt_id, call.arm.id, call.condition)
            result, identity = call.result, "sampled" if self._decoding.temperature else "identical"
            if identity == "identical" and (mismatch := self._compare(prompt, expected, result)):
                identity = "near_tie" if mismatch.near_tie else "mismatch"
                rows[MISMATCHES].append((key, mismatch))
            rows[OUTPUTS].append((key, Tokens(result.tokens)))
            rows[ROUNDS] += [(key, one) for one in result.rounds]
            rows[REQUESTS].append(
                RequestRow(
                    *(key.request, prompt.prompt_id, prompt.stratum, prompt.document),
                    *(call.arm.id, call.arm.name, call.arm.cap),
                    *(call.condition, call.repeat, call.place),
                    *(len(prompt.tokens), len(result.tokens), result.stop_reason),
                    *(result.prefill_ms, result.total_ms, call.peak_memory_bytes),
                    other_cores=contention.other_cores + contention.stolen_cores,
                    identity=identity,  # type: ignore[arg-type]
                    loops=loops(result.tokens),
                    copied_share=copied_share(prompt.tokens, result.tokens),
                )
            )

    def _call(self, arm: Arm, prompt: Encoded, seed: int) -> Result:
        decoding, target = self._decoding, self._target
        if arm is not GENERATE:
            drafting = {"drafter": arm.drafter, "max_draft": arm.cap or 1}
            return time_request(target, prompt.tokens, **decoding.options(seed), **drafting)
        sampling: dict[str, Any] = {}
        if decoding.temperature:
            torch.manual_seed(seed)
            own = self._reference.generation_config
            sampling = {
                "do_sample": True,
                "temperature": decoding.temperature,
                # Left unset, the framework would add a top-k of its own.
                "top_k": (own.top_k or 0) if decoding.top_k is None else decoding.top_k,
                "top_p": decoding.top_p or own.top_p or 1.0,
            }
        budget = decoding.max_new_tokens
        return time_generate(self._reference, target.tokenizer, prompt.tokens, budget, **sampling)

    def _compare(self, prompt: Encoded, expected: list[int], result: Result) -> Mismatch | None:
        if result.tokens == expected:
            return None
        model, budget = (self._reference, self._target.tokenizer), self._decoding.max_new_tokens
        return compare(*model, prompt.tokens, expected, result.tokens, budget)


def identity_findings(evidence: Evidence) -> Findings:
    """Failed if any timed output differs from `generate` by more than a near tie, or if a
    drafter remembers its requests.
    """
    requests = evidence.frame("requests")
    counts, total = Counter(requests["identity"]), len(requests)
    decoding = evidence.settings("decoding", DecodingSettings)
    unsteady = None if decoding.temperature else _unsteady_arm(evidence)
    if unsteady and not counts["mismatch"]:
        claim = (
            f"{unsteady} drafted differently when a prompt was repeated, so its timings are void; "
            "a drafter must not learn across requests or draw unseeded numbers"
        )
    elif counts["mismatch"]:
        first = requests[requests["identity"] == "mismatch"].iloc[0]
        claim = (
            f"{counts['mismatch']} of {total} outputs differ from generate, first {first['arm']} "
            f"on {first['prompt_id']}; see {MISMATCHES.file}"
        )
    elif counts["near_tie"]:
        claim = f"{counts['near_tie']} of {total} outputs leave generate's tokens at a near tie"
    elif decoding.lenience:
        claim = "lenient acceptance: the outputs only approximate the target's law"
    elif decoding.temperature:
        claim = "outputs follow the target's law; tokens were not compared"
    else:
        claim = "every output is token-identical to generate"
    summary = {
        "policy": decoding.policy,
        "claim": claim,
        "requests": total,
        "near_ties": counts["near_tie"],
        "mismatches": counts["mismatch"],
    }
    return Findings("failed" if counts["mismatch"] or unsteady else "passed", claim, summary)


def _unsteady_arm(evidence: Evidence) -> str | None:
    traces: dict[tuple[str, str], bytes] = {}
    for (arm, prompt, _), own in evidence.frame("rounds").groupby(["arm", "prompt_id", "request"]):
        trace = own[["drafted", "accepted"]].to_numpy().tobytes()
        if traces.setdefault((arm, prompt), trace) != trace:
            return str(arm)
    return None
