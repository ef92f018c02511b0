"""What the fixtures are built from: a prompt that fits, and settings that steer its output."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from draftgate.subjects.engine.verifier.cases import Case, Scripted
from draftgate.subjects.engine.verifier.reference import Reference
from draftgate.subjects.engine.verifier.scripts import Script
from draftgate.targets.protocol import Target

_SHORT_PROMPT = 12
SHORT_BUDGET = 10
# All that can end or bend an output. Without them, any model writes to its budget.
FREE: dict[str, Any] = dict.fromkeys(
    (
        *("eos_token_id", "stop_strings", "min_length", "min_new_tokens"),
        *("forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty"),
        *("repetition_penalty", "encoder_repetition_penalty", "sequence_bias", "bad_words_ids"),
        *("no_repeat_ngram_size", "encoder_no_repeat_ngram_size"),
        *("suppress_tokens", "begin_suppress_tokens"),
    )
)


@dataclass(frozen=True, slots=True)
class Material:
    target: Target
    reference: Reference
    given: Sequence[int]  # The prompt.
    max_new_tokens: int
    max_draft: int

    @property
    def prompt(self) -> list[int]:
        """The whole prompt, or its tail if the context would leave too little room."""
        limit = self.target.info.context_limit
        if limit is None:
            return list(self.given)
        return list(self.given[min(self.max_new_tokens, limit // 2) - limit :])

    @property
    def budget(self) -> int:
        """For the whole prompt."""
        limit = self.target.info.context_limit
        return min(self.max_new_tokens, limit - len(self.prompt)) if limit else self.max_new_tokens

    @property
    def short(self) -> list[int]:
        limit = self.target.info.context_limit or 3 * _SHORT_PROMPT
        return list(self.given[-max(min(_SHORT_PROMPT, limit // 3), 1) :])

    def fit(self, budget: int) -> int:
        """As much of `budget` as the context leaves after the short prompt."""
        limit = self.target.info.context_limit
        return budget if limit is None else min(budget, limit - len(self.short))

    @property
    def free_output(self) -> list[int]:
        return self.reference.tokens(self.short, self.fit(SHORT_BUDGET), FREE)

    def job(self, script: Script | None, budget: int = SHORT_BUDGET, **options: Any) -> Scripted:
        """A request on the short prompt, unless `options` names another."""
        options = {"prompt": self.short} | options
        return Scripted(budget=self.fit(budget), script=script, **options)

    def whole(self, name: str, script: Script | None, **options: Any) -> Case:
        """The prompt as it will be timed: the checkpoint's settings, the full budget and cap."""
        prompt = self.prompt
        remark = f"prompt cut to {len(prompt)} tokens" if len(prompt) < len(self.given) else ""
        job = Scripted(prompt, self.budget, script, self.max_draft)
        return Case(name, [job], remark=remark, **options)

    def eos_at(self, position: int) -> dict[str, Any]:
        """Settings under which the short prompt's output has its first EOS at `position`."""
        output = self.free_output
        if position < len(output) and output[position] not in output[:position]:
            return FREE | {"eos_token_id": [output[position]]}
        return self.eos_forced_at(position)

    def eos_forced_at(self, position: int) -> dict[str, Any]:
        """The same for any model: EOS always wins, but is banned before `position`."""
        eos = self.target.info.vocab_size - 1
        bias = [[[eos], 1e4]]
        return FREE | {"eos_token_id": [eos], "sequence_bias": bias, "min_new_tokens": position}


def free(name: str, *jobs: Scripted, **options: Any) -> Case:
    return Case(name, jobs, FREE, **options)
