"""Whole requests: every method on one prompt, in rotating order, and the check of each output."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from draftgate.backends.protocol import Backend, Query
from draftgate.backends.servers.answers import UNSEEN, Answer
from draftgate.bench.records import GENERATE, NO_PROPOSAL, ORDINARY, Benchmark, Run
from draftgate.bench.samples import Sample
from draftgate.decoding.trace import Result
from draftgate.measure.timer import time_turn
from draftgate.subjects.engine.audit import Audit
from draftgate.workloads.text import loops


class Requests:
    """Timing comes first and checking after it, so the reference need not be in memory before."""

    def __init__(self, benchmark: Benchmark, samples: Sequence[Sample], tokenizer: Any) -> None:
        self._tokenizer, self._changed = tokenizer, benchmark.changed_by_ours
        self._runs, self._samples = benchmark.runs, samples
        self._queries = [Query(one.tokens, benchmark.settings.tokens) for one in samples]
        self._peers = {arm.method: arm for arm in benchmark.peers}
        self._documents = list(dict.fromkeys(one.document for one in samples))
        self.outputs: dict[int, dict[str, list[int]]] = {}  # By prompt and method.

    def time(self, case: int, backends: Mapping[str, Backend]) -> None:
        sample, calls = self._samples[case], time_turn(backends, self._queries[case], case)
        outputs = self.outputs[case] = {name: call.result.tokens for name, call in calls.items()}
        for name in backends:
            result = calls[name].result
            run = Run(
                case=case,
                category=sample.category,
                method=name,
                tokens=len(result.tokens),
                passes=len(result.rounds),
                prefill_ms=result.prefill_ms,
                total_ms=result.total_ms,
                loops=loops(outputs.get(GENERATE, outputs[ORDINARY])),
                identity="unchecked",
                check="none",
                document=self._documents.index(sample.document),
            )
            if arm := self._peers.get(name):
                identity = "identical" if self._same(result, calls[ORDINARY].result) else "differs"
                changed = not self._same(result, calls[arm.without_speculation or name].result)
                run = replace(run, identity=identity, check="ordinary", changed=changed)
            elif name not in (ORDINARY, NO_PROPOSAL) and not name.startswith(GENERATE):
                changed = result.tokens != outputs[ORDINARY]
                self._changed[name] = self._changed.get(name, 0) + changed
            self._runs.append(run)

    def _same(self, first: Result, second: Result) -> bool:
        """By their texts, if a peer shows no token ids."""
        if UNSEEN not in (*first.tokens, *second.tokens):
            return first.tokens == second.tokens
        shorter, longer = sorted((first, second), key=lambda result: len(self._text(result)))
        if shorter.stop_reason == "length":  # Such a peer drops the rest of its last pass.
            return self._text(longer).startswith(self._text(shorter))
        return self._text(longer) == self._text(shorter)

    def _text(self, result: Result) -> str:
        if isinstance(result, Answer):
            return result.seen.text
        return str(self._tokenizer.decode(result.tokens, skip_special_tokens=True))

    def check(self, case: int, audit: Audit) -> None:
        """Where `generate` was not timed, one forward of the reference stands in for it."""
        outputs = self.outputs[case]
        for at, run in enumerate(self._runs):
            if run.case == case and run.method not in self._peers:
                found = audit.check(self._queries[case], outputs[run.method], outputs.get(GENERATE))
                self._runs[at] = replace(
                    run, identity=found.identity, check=found.check, mismatch=found.mismatch
                )
