"""One request: everything that the loop knows about it, and the three parts of its round."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import torch

from draftgate.decoding.accept import accept_prefix
from draftgate.decoding.clock import now_ms
from draftgate.decoding.draft import (
    AnyDrafter,
    Draft,
    FeatureReader,
    MalformedDraftError,
    Proposer,
    as_draft,
    check_laws,
    check_vocabulary,
    clip,
    drafter_name,
    features_of,
    observes,
    proposal_law,
    reads_exact_logits,
    start,
)
from draftgate.decoding.greedy import argmax, overflowed
from draftgate.decoding.options import Options, prompt_tokens
from draftgate.decoding.processors import logits_processors, process
from draftgate.decoding.sampling import DraftSampler, Sampler
from draftgate.decoding.sharing import Bidder, Market
from draftgate.decoding.stopping import StopRule
from draftgate.decoding.streams import Streams
from draftgate.decoding.trace import Result, Round
from draftgate.decoding.transform import Transform
from draftgate.errors import ConfigError, kind_and_place, worded_here
from draftgate.targets.protocol import Block, Chunks, Target, prefill_in_chunks

_NO_DRAFT = Draft()


class Request:
    """Made by `Batch.add`. Its public parts are `stop_reason`, `cancel` and `result`."""

    def __init__(self, target: Target, prompt_ids: Any, options: Options) -> None:
        info, eos_ids = target.info, options.eos_ids(target)
        self._target, self._options = target, options
        self._history = prompt_tokens(prompt_ids, info.vocab_size)
        self._prompt_length = len(self._history)
        self._stop = StopRule(
            target, self._prompt_length, options.max_new_tokens, eos_ids, options.stop
        )
        self._processors = logits_processors(
            target.generation_config, self._history, options.max_new_tokens, eos_ids, info.device
        )
        # That processor turns NaN into 0, and a rejected draft's NaN can reach the other rows.
        removes = target.generation_config.remove_invalid_values
        self._hides_nan = bool(removes) and options.drafter is not None
        self.sampler = _sampler(target, options)  # None if greedy.
        self._samples_drafts = bool(self.sampler) and proposal_law(options.drafter) != "point_mass"
        # Otherwise its tokens depend on its drafts, so those must not depend on other requests.
        self._may_bid = not (self._samples_drafts or options.lenience)
        self.needs_exact_logits = bool(self.sampler or self._processors)  # Not just the highest.
        self._features = (kind,) if (kind := features_of(options.drafter)) else ()
        self._proposer: Proposer | None = None
        self._shown: list[int] = []  # The drafter's copy of the history; it cannot rewrite ours.
        self._rounds: list[Round] = []
        self._draft, self._note = Draft(), ""
        self._began_ms = self._prefill_ms = self._total_ms = self._propose_ms = 0.0
        self._reused = 0
        self._error: Exception | None = None
        self._chunks: Chunks[tuple[Any, torch.Tensor]] | None = None
        self.prefilled = 0  # Tokens of the prompt.
        self.session: Any = None  # None until all of the prompt is processed.
        self.stop_reason: str | None = None

    @property
    def length(self) -> int:
        return len(self._history)

    @property
    def rows(self) -> int:
        return 1 + len(self._draft.tokens)

    @property
    def most_drafts(self) -> int:
        return min(self._options.max_draft, self._deepest)

    @property
    def _deepest(self) -> int:
        """The last token of the budget is the target's own, so it is never drafted."""
        return self._stop.last_length - len(self._history) - 1

    def cancel(self) -> None:
        """End the request at the next round. Safe to call from another thread."""
        self.stop_reason = self.stop_reason or "cancelled"

    def result(self) -> Result:
        """The finished request. Raises what its drafter raised, if that is how it ended."""
        if self._error is not None:
            raise self._error
        if self.stop_reason is None:
            raise ConfigError("the request is still running; step its batch or cancel it first")
        tokens = self._history[self._prompt_length :]
        return Result(
            tokens,
            self.stop_reason,
            self._rounds,
            prefill_ms=self._prefill_ms,
            total_ms=self._total_ms,
            approximate=self._options.lenience > 0,
            reused_tokens=self._reused,
        )

    def fail(self, error: Exception) -> None:
        self._error, self.stop_reason = error, "error"

    def release(self) -> None:
        self.session = self._proposer = self._chunks = None
        self._draft = Draft()

    def prefill(self, pause: bool) -> list[int]:
        """Process the prompt, or with `pause` its next chunk. Its end gives the first token."""
        chunks, self._chunks = self._chunks, None  # One that is interrupted starts again.
        if chunks is None:
            self._began_ms = self._now_ms()
            room = self._stop.last_length - self._prompt_length
            chunks = prefill_in_chunks(self._target, self._history, room, *self._features)
        try:
            while True:
                self.prefilled = next(chunks)
                if pause:
                    self._chunks = chunks
                    return []
        except StopIteration as end:
            (self.session, logits), self.prefilled = end.value, self._prompt_length
        self._reused = getattr(self.session, "reused", 0)  # A session need not say.
        tokens = [self._choose(logits, 0, ())]
        self._emit(tokens, self._stop.reason(self._history, tokens))
        self._prefill_ms = self._total_ms = self._now_ms() - self._began_ms
        return tokens

    def begin_round(self) -> Bidder | None:
        """Draft, unless the request bids for its rows: then `bid` and `narrow` are to follow."""
        began_ms, drafter, bidder = self._now_ms(), self._options.drafter, None
        self._draft, self._note = _NO_DRAFT, ""
        if drafter is not None and self.most_drafts:
            proposer = self._started(drafter)
            if not (self._may_bid and isinstance(proposer, Bidder)):
                self._ask(proposer.propose)
            elif not proposer.sits_out():
                bidder = proposer
        self._propose_ms = self._now_ms() - began_ms
        return bidder

    def bid(self, bidder: Bidder, market: Market) -> list[float]:
        """Draft, and say what each token that may be verified is worth."""
        began_ms = self._now_ms()
        self._ask(bidder.offer, market)
        gains = bidder.gains(self._draft)
        self._propose_ms += self._now_ms() - began_ms
        return gains

    def draft_alone(self, bidder: Bidder) -> None:
        began_ms = self._now_ms()
        self._ask(bidder.propose)
        self._propose_ms += self._now_ms() - began_ms

    def narrow(self, width: int, sharing_ms: float) -> None:
        self._draft = self._draft.first(width)
        self._propose_ms += sharing_ms

    def block(self) -> Block:
        """The pending token, and the draft."""
        return self._draft.block(self._history[-1])

    def settle(
        self, block: Block, logits: torch.Tensor, forward_ms: float, batch: int
    ) -> list[int]:
        """Accept a prefix of the block, commit it, and record the round."""
        began_ms = self._now_ms()
        outcome = accept_prefix(
            block,
            lambda row, fresh: self._choose(logits[row], row, fresh),
            lambda fresh: self._stop.reason(self._history, fresh),
        )
        chosen_ms = self._now_ms()
        self.session.commit(outcome.rows)
        self._emit(outcome.tokens, outcome.stop_reason)
        committed_ms = self._now_ms()
        if self._proposer is not None and not self.stop_reason:
            if self._features:
                cast(FeatureReader, self._proposer).read(self.session.features[outcome.rows])
            if observes(self._proposer):
                self._proposer.observe(block, logits, outcome.rows)
        ended_ms = self._now_ms()

        drafter = self._options.drafter
        self._total_ms = ended_ms - self._began_ms
        self._rounds.append(
            Round(
                drafted=len(block.tokens) - 1,
                accepted=outcome.accepted,
                committed=len(outcome.tokens),
                rewound=len(block.tokens) - len(outcome.rows),
                depth=max(block.depths()),
                committed_length=len(self._history),
                cached_length=self.session.length,
                origin="" if drafter is None else self._draft.origin or drafter_name(drafter),
                note=self._note,
                batch=batch,
                propose_ms=self._propose_ms + ended_ms - committed_ms,
                verify_ms=forward_ms + chosen_ms - began_ms,
                state_ms=committed_ms - chosen_ms,
                at_ms=self._total_ms,
                branch=outcome.branch(block),
            )
        )
        return outcome.tokens

    def _start(self, drafter: AnyDrafter) -> Proposer:
        prompt = self._history[: self._prompt_length]
        if not (self.sampler and self._samples_drafts):
            return start(drafter, prompt)
        stream, vocab_size = self.sampler.streams.drafting, self._target.info.vocab_size
        sampler = DraftSampler(stream, self.sampler.transform, self._processed, vocab_size)
        return start(drafter, prompt, sampler)

    def _started(self, drafter: AnyDrafter) -> Proposer:
        if self._proposer is None:
            self._proposer = self._start(drafter)
            self.needs_exact_logits |= reads_exact_logits(self._proposer)
            if self._features:
                cast(FeatureReader, self._proposer).read(self.session.features)
        return self._proposer

    def _ask(self, propose: Callable[..., Any], *market: Market) -> None:
        """Keep as much of the proposal as may be verified."""
        if len(self._shown) != len(self._history):
            self._shown = list(self._history)
        try:
            self._draft = self._safe(as_draft(propose(self._shown, self.most_drafts, *market)))
        except MalformedDraftError as fault:
            if self._samples_drafts:
                raise ConfigError(
                    f"{drafter_name(self._options.drafter)} samples its drafts, so skipping a "
                    f"bad one would bias the output: {fault}"
                ) from fault
            self._note = f"proposal rejected: {_for_the_trace(fault)}"

    def _safe(self, draft: Draft) -> Draft:
        info, most = self._target.info, self._options.max_draft
        check_vocabulary(draft, info.vocab_size)
        if self._samples_drafts:
            check_laws(draft, info.vocab_size)
        elif draft.q is not None:  # A q counts only if the drafter vouches for it.
            draft = replace(draft, q=None)
        if not info.can_branch and not draft.block(0).is_chain:
            draft, self._note = draft.best_chain(), "the target cannot branch: best chain verified"
        return clip(draft, most=most, deepest=self._deepest, ends=self._stop.eos_ids)

    def _choose(self, logits: torch.Tensor, row: int, fresh: Sequence[int]) -> int:
        if self._hides_nan and logits.isnan().any():
            raise overflowed()
        logits = self._processed(logits, fresh)
        if self.sampler is None:
            return argmax(logits)
        if self._may_bid and isinstance(self._proposer, Bidder):
            # A plain draw matches a certain draft as often as the rule accepts it, and gives the
            # seed the same tokens whatever width the batch allowed.
            return self.sampler.choose(logits, ())
        return self.sampler.choose(logits, self._draft.children(row))

    def _processed(self, logits: torch.Tensor, fresh: Sequence[int]) -> torch.Tensor:
        if not self._processors:
            return logits
        device = self._target.info.device  # A drafter's logits may be elsewhere.
        return process(self._processors, [*self._history, *fresh], logits.float().to(device))

    def _emit(self, tokens: list[int], stop_reason: str | None) -> None:
        self._history += tokens
        self._shown += tokens
        self.stop_reason = stop_reason or self.stop_reason

    def _now_ms(self) -> float:
        return now_ms(self._target.info.device)


def _for_the_trace(fault: MalformedDraftError) -> str:
    """A trace may be published, so a drafter's own words go to the log instead."""
    if worded_here(fault):
        return str(fault)
    logging.getLogger(__name__).warning("proposal rejected: %s", fault)
    return kind_and_place(fault)


def _sampler(target: Target, options: Options) -> Sampler | None:
    if not options.temperature:
        return None
    transform = Transform.resolve(
        target.generation_config, options.temperature, options.top_k, options.top_p
    )
    return Sampler(transform, Streams.seeded(options.seed), options.lenience)
