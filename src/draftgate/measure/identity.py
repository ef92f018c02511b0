"""Identity: equal token ids against the framework's own greedy `generate`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import LogitsProcessorList, StoppingCriteriaList

# The widest logit margin that is a near tie. A block and single steps differ by about 5e-5 in
# float32 and by about 0.4 in bfloat16; float16 has three more bits than that. A float64 model's
# logits are still rounded to float32, as `generate` rounds them.
TOLERANCE = {"float32": 1e-3, "bfloat16": 0.5, "float16": 0.0625, "float64": 1e-4}

# A checkpoint may ask for sampling, for an assisted mode or for another kind of return value.
_PLAIN = {
    "do_sample": False,
    "use_mtp": None,
    "prompt_lookup_num_tokens": None,
    "assistant_early_exit": None,
    "return_dict_in_generate": False,
    "max_length": None,
}


@dataclass(frozen=True, slots=True)
class Mismatch:
    """Where two outputs first differ. A side that had ended has no token, and then no margin."""

    position: int  # Among the new tokens, from 0.
    expected_token: int | None
    actual_token: int | None
    margin: float | None  # The reference's processed logit for the expected, less the actual.
    near_tie: bool


def reference_tokens(
    model: Any, tokenizer: Any, prompt: Sequence[int], max_new_tokens: int, **overrides: Any
) -> list[int]:
    """The new tokens of plain `generate`. `overrides` replace entries of its generation config."""
    ids = torch.tensor([list(prompt)], device=model.device)
    options = _PLAIN | overrides
    if options.get("stop_strings", model.generation_config.stop_strings):
        options["tokenizer"] = tokenizer
    output = model.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=max_new_tokens, **options
    )
    return output[0, len(prompt) :].tolist()


def compare(
    model: Any,
    tokenizer: Any,
    prompt: Sequence[int],
    expected: Sequence[int],
    actual: Sequence[int],
    max_new_tokens: int,
    **overrides: Any,
) -> Mismatch | None:
    """None if the outputs are equal. The model runs only if they hold two different tokens."""
    shared = min(len(expected), len(actual))
    position = next((i for i in range(shared) if expected[i] != actual[i]), shared)
    wanted, got = (int(s[position]) if position < len(s) else None for s in (expected, actual))
    if wanted is None or got is None:
        return None if wanted == got else Mismatch(position, wanted, got, None, near_tie=False)
    scores = _scores_after(model, tokenizer, prompt, expected[:position], max_new_tokens, overrides)
    if scores is None or not all(0 <= token < len(scores) for token in (wanted, got)):
        return Mismatch(position, wanted, got, None, near_tie=False)
    margin = float(scores[wanted] - scores[got])
    tolerance = TOLERANCE[str(model.dtype).removeprefix("torch.")]
    return Mismatch(position, wanted, got, margin, abs(margin) <= tolerance)


def _scores_after(
    model: Any,
    tokenizer: Any,
    prompt: Sequence[int],
    prefix: Sequence[int],
    max_new_tokens: int,
    overrides: dict[str, Any],
) -> torch.Tensor | None:
    """What `generate` chooses from once it has written `prefix`; None if it would have ended."""
    seen: list[torch.Tensor] = []

    def follow(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        written = ids.shape[1] - len(prompt)
        if written >= len(prefix):
            seen.append(scores[0].clone())
            return scores
        forced = torch.full_like(scores, -torch.inf)
        forced[0, prefix[written]] = 0
        return forced

    def done(ids: torch.Tensor, scores: Any, **_: Any) -> torch.Tensor:
        return torch.tensor([bool(seen)], device=ids.device)

    hooks = {
        "logits_processor": LogitsProcessorList([follow]),
        "stopping_criteria": StoppingCriteriaList([done]),
    }
    reference_tokens(model, tokenizer, prompt, max_new_tokens, **overrides, **hooks)
    return seen[0] if seen else None
