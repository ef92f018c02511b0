"""The framework's own `generate`, as the reference and as a backend."""

import inspect
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from transformers import StoppingCriteriaList

from draftgate.backends.protocol import Query
from draftgate.decoding.clock import now_ms
from draftgate.decoding.stopping import output_text
from draftgate.decoding.trace import Result, Round

# A checkpoint may ask for sampling, for an assisted mode or for another kind of return value.
_PLAIN = {
    "do_sample": False,
    "use_mtp": None,
    "prompt_lookup_num_tokens": None,
    "assistant_early_exit": None,
    "return_dict_in_generate": False,
    "max_length": None,
    "use_cache": True,  # A trainer switches it off, which only makes `generate` slower.
}


def reference_tokens(
    model: Any,
    tokenizer: Any,
    prompt: Sequence[int],
    max_new_tokens: int,
    stop: Sequence[str] = (),
    **overrides: Any,
) -> list[int]:
    """The new tokens of plain `generate`. `overrides` replace entries of its generation config."""
    ids = torch.tensor([list(prompt)], device=model.device)
    options = _PLAIN | overrides
    if options.get("stop_strings", model.generation_config.stop_strings):
        options["tokenizer"] = tokenizer

    def stopped(so_far: torch.Tensor, scores: Any, **_: Any) -> torch.Tensor:
        text = output_text(tokenizer, so_far[0, len(prompt) :].tolist())
        return torch.tensor([any(one in text for one in stop)], device=so_far.device)

    if stop:
        options["stopping_criteria"] = StoppingCriteriaList([stopped])
    output = model.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=max_new_tokens, **options
    )
    return output[0, len(prompt) :].tolist()


@torch.inference_mode()
def last_logits(model: Any, tokens: Sequence[int], count: int) -> torch.Tensor:
    """Float32 [count, vocab]: the last rows of one uncached forward."""
    ids = torch.tensor([tokens], device=model.device)
    trims = "logits_to_keep" in inspect.signature(model.forward).parameters
    options = {"logits_to_keep": count} if trims else {}
    output = model(ids, attention_mask=torch.ones_like(ids), use_cache=False, **options)
    return output.logits[0, -count:].float()


class GenerateBackend:
    def __init__(self, model: Any, tokenizer: Any, **overrides: Any) -> None:
        self._model, self._tokenizer, self._overrides = model, tokenizer, overrides

    def answer(self, query: Query) -> Result:
        """Each burst of tokens after the first is a round, with only its time and count."""
        options, budget = self._sampling(query) | self._overrides, query.max_new_tokens
        watch = options["streamer"] = _Stopwatch(str(self._model.device))
        tokens = reference_tokens(
            self._model, self._tokenizer, query.prompt, budget, query.stop, **options
        )
        total_ms = watch.elapsed_ms()
        bursts = watch.bursts[1:]  # The first is the prompt.
        rounds, length = [], len(query.prompt) + bursts[0][1]
        for (before_ms, _), (at_ms, count) in itertools.pairwise(bursts):
            length += count
            rounds.append(
                Round(
                    drafted=count - 1,
                    accepted=count - 1,
                    committed=count,
                    rewound=0,
                    depth=count - 1,
                    committed_length=length,
                    cached_length=length - 1,
                    origin="",
                    note="",
                    batch=1,
                    propose_ms=0.0,
                    verify_ms=at_ms - before_ms,
                    state_ms=0.0,
                    at_ms=at_ms,
                )
            )
        reason = "length" if len(tokens) >= budget else "eos"
        if query.stop and any(map(output_text(self._tokenizer, tokens).count, query.stop)):
            reason = "stop_string"
        return Result(tokens, reason, rounds, prefill_ms=bursts[0][0], total_ms=total_ms)

    def _sampling(self, query: Query) -> dict[str, Any]:
        if not (asked := query.sampling).temperature:
            return {}
        torch.manual_seed(query.seed)
        own = self._model.generation_config
        return {
            "do_sample": True,
            "temperature": asked.temperature,
            # Left unset, the framework would add a top-k of its own.
            "top_k": (own.top_k or 0) if asked.top_k is None else asked.top_k,
            "top_p": asked.top_p or own.top_p or 1.0,
        }


class _Stopwatch:
    """A streamer for `generate`."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._began_ms = now_ms(device)
        self.bursts: list[tuple[float, int]] = []

    def elapsed_ms(self) -> float:
        return now_ms(self._device) - self._began_ms

    def put(self, tokens: torch.Tensor) -> None:
        self.bursts.append((self.elapsed_ms(), tokens.numel()))

    def end(self) -> None:
        pass
