"""Our own engine as a study's subject. Its arms are drafters at their caps, in this process."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from draftgate.backends.framework import GenerateBackend
from draftgate.backends.protocol import Backend, Query, Sampling
from draftgate.decoding.trace import Result
from draftgate.evidence.job import Skip
from draftgate.measure.arrivals import Arrival
from draftgate.measure.load_replay import Replay
from draftgate.measure.ruling import Check, Ruling
from draftgate.study.prompts import Encoded
from draftgate.study.records import Requests
from draftgate.study.subject import Details, Prompts, Subject
from draftgate.subjects.engine.arms import GENERATE, ORDINARY, Arm, free_arms
from draftgate.subjects.engine.audit import Audit
from draftgate.subjects.engine.target import certified_modes, open_audit, open_certified
from draftgate.targets.protocol import Target
from draftgate.targets.reuse import held
from draftgate.workloads.text import in_thought


class EngineSubject(Subject):
    """Nothing is loaded until it is needed."""

    @cached_property
    def target(self) -> Target:
        return open_certified(self.job)

    @cached_property
    def built(self) -> dict[str, Arm]:
        """The free drafters' arms, by id. A job may add its own."""
        return {arm.id: arm for arm in free_arms(self.job, self.target)}

    @cached_property
    def _audit(self) -> Audit:
        return open_audit(self.job, self.target)

    def arms(self) -> list[str]:
        return [*self.built]

    def backend(self, arm: str, prompts: Prompts = ()) -> Backend:
        if arm == GENERATE.id:
            return GenerateBackend(self._audit.reference(), self.target.tokenizer)
        return (ORDINARY if arm == ORDINARY.id else self.built[arm]).backend(self.target)

    def judge(self, arm: str, query: Query, actual: Result, expected: Result) -> Ruling:
        cut = actual.stop_reason == "cancelled"
        return self._audit.check(query, actual.tokens, expected.tokens, "ordinary", cut=cut)

    def audit(
        self, arm: str, query: Query, actual: Result, others: Mapping[str, Result], *, closely: bool
    ) -> Ruling:
        source: Check = "generate" if GENERATE.id in others else "ordinary"
        expected = others.get(source)
        # The reference may confirm either side of a tie, so it is given only the ordinary one.
        if not expected or (closely and source == "ordinary" and actual.tokens == expected.tokens):
            return self._audit.check(query, actual.tokens)
        ruling = self._audit.check(query, actual.tokens, expected.tokens, source)
        return replace(ruling, check="none") if actual is expected else ruling

    def turn(self, arms: Sequence[str], *, load: bool) -> contextlib.AbstractContextManager[None]:
        """A schedule repeats its few prompts, as traffic does not. So none of them is kept."""
        return held(self.target, keep=not load)

    def details(self, arm: str, prompt: Encoded, result: Result) -> Details:
        text = self.target.tokenizer.decode(result.tokens)
        return Details(in_thought=in_thought(text, at_first=prompt.opens_thought))

    def can_retime(self, arms: Sequence[str]) -> bool:
        return not self.job.settings(Requests).decoding.prompt_reuse

    def replay(
        self, arm: str, schedule: Sequence[Arrival], sampling: Sampling, batch: int, queue: int
    ) -> Replay:
        if batch > 1 and "batch" not in certified_modes(self.job):
            raise Skip("verifier_gate did not certify batches on this target")
        return super().replay(arm, schedule, sampling, batch, queue)
