"""The one decoding loop: draft, verify, commit. A single request is a batch of one."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import fields
from typing import Any, TypeVar

from draftgate.decoding.clock import now_ms
from draftgate.decoding.draft import AnyDrafter
from draftgate.decoding.options import Options, default_cap
from draftgate.decoding.request import Request
from draftgate.decoding.sharing import Bidder, Load, Market
from draftgate.decoding.trace import Result
from draftgate.errors import ConfigError
from draftgate.targets.protocol import Target, verify_greedy

T = TypeVar("T")
_STALL_TOKENS = 64  # Once requests have waited for so many tokens of prompts, they get a round.


class Batch:
    """Requests that share verify passes. Each may join, finish or be cancelled at any round."""

    def __init__(self, target: Target) -> None:
        if not hasattr(target, "verify"):
            raise ConfigError(f"a {type(target).__name__} is not a target; use load_target")
        self._target = target
        self._requests: list[Request] = []
        self._stalled_tokens = 0

    def __len__(self) -> int:
        """How many requests have not ended."""
        return sum(request.stop_reason is None for request in self._requests)

    def add(self, prompt_ids: Sequence[int], **options: Any) -> Request:
        """Queue a request. The options are those of `generate`, and `lenience`."""
        if unknown := options.keys() - {field.name for field in fields(Options)}:
            raise ConfigError(f"unknown option {min(unknown)}")
        if options.get("max_draft") is None:
            options["max_draft"] = default_cap(options.get("drafter"))
        self._requests.append(Request(self._target, prompt_ids, Options(**options)))
        return self._requests[-1]

    def step(self) -> list[tuple[Request, list[int]]]:
        """Prefill the longest-waiting new request, or else run one round for all the others.

        While there are others, a long prompt takes several steps, with rounds between them.
        Returns the tokens that each request emitted.
        """
        requests = self._drop_ended()
        running = [request for request in requests if request.session is not None]
        waiting = next((request for request in requests if request.session is None), None)
        if waiting and not (running and self._stalled_tokens >= _STALL_TOKENS):
            before = waiting.prefilled
            first = _guarded(waiting, waiting.prefill, bool(running))
            self._stalled_tokens += waiting.prefilled - before if running else 0
            emitted = [(waiting, first)] if first else []
        else:
            emitted, self._stalled_tokens = self._round(running), 0
        self._drop_ended()
        return emitted

    def _round(self, running: list[Request]) -> list[tuple[Request, list[int]]]:
        bidders = {
            request: bidder
            for request in running
            if (bidder := _guarded(request, request.begin_round))
        }
        if bidders:
            _share_rows(running, bidders)
        work = [(request, request.block()) for request in running if not request.stop_reason]
        if not work:
            return []
        device = self._target.info.device
        blocks = [(request.session, block) for request, block in work]
        exact = any(request.needs_exact_logits for request, _ in work)
        began_ms = now_ms(device)
        scores = self._target.verify(blocks) if exact else verify_greedy(self._target, blocks)
        forward_ms = now_ms(device) - began_ms
        return [
            (request, tokens)
            for (request, block), logits in zip(work, scores, strict=True)
            if (tokens := _guarded(request, request.settle, block, logits, forward_ms, len(work)))
        ]

    def _drop_ended(self) -> list[Request]:
        for request in [request for request in self._requests if request.stop_reason]:
            request.release()
            self._requests.remove(request)
        return list(self._requests)


def _share_rows(running: list[Request], bidders: dict[Request, Bidder]) -> None:
    """If a request's table cannot price this pass, it drafts as if alone, and the next is tried."""
    began_ms, rows = now_ms("cpu"), sum(request.rows for request in running)
    load = Load(
        batch=len(running),
        context=sum(request.length for request in running) // len(running),
        rows=rows,
        most_rows=rows + sum(request.most_drafts for request in bidders),
    )
    first, *others = bidders
    try:
        market = Market(load, list(bidders.values()))
    except Exception:
        _guarded(first, first.draft_alone, bidders[first])
        if others:
            _share_rows(running, {one: bidders[one] for one in others})
        return
    sharing_ms = now_ms("cpu") - began_ms
    bids = {
        request: gains
        for request, bidder in bidders.items()
        if (gains := _guarded(request, request.bid, bidder, market)) is not None
    }
    began_ms = now_ms("cpu")
    widths = _guarded(first, market.share, {bidders[one]: gains for one, gains in bids.items()})
    sharing_ms += now_ms("cpu") - began_ms
    for request, width in zip(bids, widths or [0] * len(bids), strict=True):
        request.narrow(width, sharing_ms / len(bids))


def _guarded(request: Request, action: Callable[..., T], *arguments: Any) -> T | None:
    """One request's fault ends that request, and is raised by its `result`."""
    try:
        return action(*arguments)
    except Exception as error:
        request.fail(error)
        return None


def stream(
    target: Target, prompt_ids: Sequence[int], **options: Any
) -> Generator[list[int], None, Result]:
    """Like `generate`, but yields tokens as they are committed. Closing it cancels the request."""
    batch = Batch(target)
    request = batch.add(prompt_ids, **options)

    def bursts() -> Generator[list[int], None, Result]:
        while batch:
            yield from (tokens for _, tokens in batch.step())
        return request.result()

    return bursts()


def generate(
    target: Target,
    prompt_ids: Sequence[int],
    max_new_tokens: int = 64,
    *,
    drafter: AnyDrafter | None = None,
    max_draft: int | None = None,
    eos_token_id: int | Sequence[int] | None = None,
    temperature: float = 0.0,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    stop: Sequence[str] = (),
) -> Result:
    """Decode one prompt: the target's own greedy tokens, or its own law if `temperature` > 0.

    `drafter=None` is ordinary decoding. `max_draft` caps the draft tokens of one pass: by default
    at 8, and for `auto` or an exported drafter at the cap that it was measured with.
    `eos_token_id` defaults to the checkpoint's; `[]` runs to the budget. `top_k` and `top_p`
    default to the checkpoint's too; 0 and 1 switch them off. `seed=None` samples afresh.
    The output ends with the token that completes one of the strings in `stop`.
    """
    batch = Batch(target)
    request = batch.add(
        prompt_ids,
        max_new_tokens=max_new_tokens,
        drafter=drafter,
        max_draft=max_draft,
        eos_token_id=eos_token_id,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        seed=seed,
        stop=stop,
    )
    while batch:
        batch.step()
    return request.result()
