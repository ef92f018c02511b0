"""The checkpoint's logits processors, in the order that the framework's `generate` applies them."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from transformers.generation import logits_process as hf

from draftgate.errors import UnsupportedError

# Settings that change the search itself, with the values that leave it alone.
_REFUSED: dict[str, tuple[object, ...]] = {
    "num_beams": (1,),
    "num_beam_groups": (1,),
    "num_return_sequences": (1,),
    "penalty_alpha": (0,),
    "guidance_scale": (1,),
    "token_healing": (False,),
    "dola_layers": (),
    "constraints": (),
    "force_words_ids": (),
    "watermarking_config": (),
    "max_time": (),
}


def refuse_unsupported(config: Any) -> None:
    for name, neutral in _REFUSED.items():
        value = getattr(config, name, None)
        if value is not None and value not in neutral:
            raise UnsupportedError(
                f"the checkpoint's generation_config sets {name}={value}, which speculative "
                "decoding cannot reproduce; remove it from generation_config.json"
            )
    if "quantized" in (config.cache_implementation or ""):
        raise UnsupportedError(
            "the checkpoint's generation_config sets cache_implementation=quantized; rejected "
            "rows cannot be taken back out of a quantised cache"
        )


def logits_processors(
    config: Any, prompt: Sequence[int], max_new_tokens: int, eos_ids: Collection[int], device: str
) -> list[Any]:
    """Each is called as `processor(history [1, length], logits [1, vocab])`."""
    refuse_unsupported(config)
    start, eos = len(prompt), torch.tensor(sorted(eos_ids), dtype=torch.long, device=device)
    found: list[Any] = []

    def prompt_ids() -> torch.Tensor:
        return torch.tensor([prompt], device=device)

    if config.sequence_bias is not None:
        found.append(hf.SequenceBiasLogitsProcessor(config.sequence_bias))
    if (penalty := config.encoder_repetition_penalty) not in (None, 1):
        found.append(hf.EncoderRepetitionPenaltyLogitsProcessor(penalty, prompt_ids()))
    if (penalty := config.repetition_penalty) not in (None, 1):
        found.append(hf.RepetitionPenaltyLogitsProcessor(penalty))
    if size := config.no_repeat_ngram_size:
        found.append(hf.NoRepeatNGramLogitsProcessor(size))
    if size := config.encoder_no_repeat_ngram_size:
        found.append(hf.EncoderNoRepeatNGramLogitsProcessor(size, prompt_ids()))
    if config.bad_words_ids is not None:
        found.append(hf.NoBadWordsLogitsProcessor(config.bad_words_ids, eos if eos_ids else None))
    fewest = config.min_length if config.min_new_tokens is None else start + config.min_new_tokens
    if eos_ids and fewest and fewest > start:
        found.append(hf.MinLengthLogitsProcessor(fewest, eos, device=device))
    if config.forced_bos_token_id is not None:
        found.append(hf.ForcedBOSTokenLogitsProcessor(config.forced_bos_token_id))
    if (forced := config.forced_eos_token_id) is not None:
        found.append(hf.ForcedEOSTokenLogitsProcessor(start + max_new_tokens, forced, device))
    if config.remove_invalid_values:
        found.append(hf.InfNanRemoveLogitsProcessor())
    if eos_ids and (decay := config.exponential_decay_length_penalty) is not None:
        found.append(hf.ExponentialDecayLengthPenalty(decay, eos, start))
    if config.suppress_tokens is not None:
        found.append(hf.SuppressTokensLogitsProcessor(config.suppress_tokens, device=device))
    if (tokens := config.begin_suppress_tokens) is not None:
        begin = start + (start == 1 and config.forced_bos_token_id is not None)
        found.append(hf.SuppressTokensAtBeginLogitsProcessor(tokens, begin, device=device))
    if config.renormalize_logits:
        found.append(hf.LogitNormalization())
    return found


def process(processors: Sequence[Any], ids: Sequence[int], logits: torch.Tensor) -> torch.Tensor:
    """One row's logits [vocab], given all the `ids` before the token that they predict."""
    history, scores = torch.tensor([ids], device=logits.device), logits[None].clone()
    for processor in processors:
        scores = processor(history, scores)
    return scores[0]
