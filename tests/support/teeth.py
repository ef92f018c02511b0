"""Four faults that only speculation can have, for either engine. Lengths and counters stay right.

On a real model: PYTHONPATH=tests python -m support.teeth MODEL DTYPE
"""

import contextlib
import sys
from unittest import mock

import torch

from draftgate import load_target
from draftgate.decoding import request
from draftgate.stats.regret import Limits
from draftgate.subjects.engine.verifier.run import run_gate
from draftgate.targets.checkpoint import load_model
from draftgate.targets.fused.engine import FusedSession
from draftgate.targets.fused.weights import Rotary
from draftgate.targets.stock.engine import TransformersTarget
from draftgate.targets.stock.session import StockSession

PROMPTS = [
    "The harbour froze in January, and for six weeks the ferry stayed tied to the north pier. So",
    "def median(values):\n    ordered = sorted(values)\n    middle = len(ordered) // 2\n    if",
]


def _around(owner, name, fault):
    original = getattr(owner, name)
    return mock.patch.object(owner, name, lambda *args, **kw: fault(original, *args, **kw))


@contextlib.contextmanager
def _keeping(slots_of):
    """After a partly accepted chain, the cache holds these rows in place of the accepted ones."""

    def fused(commit, session, rows):
        if session._block.is_chain and 1 < len(rows) < len(session._block.tokens):
            session.backend.compact(session.cache, session.length, slots_of(list(rows)))
        commit(session, rows)

    @torch.inference_mode()
    def stock(commit, session, rows):
        if session.block.is_chain and 1 < len(rows) < (width := len(session.block.tokens)):
            for layer in session.cache.layers:
                layer.compact(torch.tensor(slots_of(list(rows))), width)
        commit(session, rows)

    with _around(FusedSession, "commit", fused), _around(StockSession, "commit", stock):
        yield


def stale_row(target):
    """The last accepted slot holds the first rejected row."""
    return _keeping(lambda rows: [*rows[:-1], len(rows)])


def off_by_one_commit(target):
    """The pending token's row is dropped, and the first rejected one kept."""
    return _keeping(lambda rows: [row + 1 for row in rows])


def wrong_position(target):
    """A block with drafts sits one position too far."""

    def later(forward, own, tokens, positions, *rest):
        return forward(own, tokens, [position + 1 for position in positions], *rest)

    def verify(verify, own, work, **how):
        if all(len(block.tokens) == 1 for _, block in work):
            return verify(own, work, **how)
        with (
            _around(Rotary, "table", lambda table, rotary, rows: table(rotary, rows + 1)[1:]),
            _around(TransformersTarget, "_forward", later),
        ):
            return verify(own, work, **how)

    return _around(type(target), "_score" if target.info.engine == "fused" else "verify", verify)


def accepted_runner_up(target):
    """A draft is accepted if it is the target's second choice."""

    def choose(choose, own, logits, row, fresh):
        first, second = own._processed(logits.clone(), fresh).topk(2).indices.tolist()
        drafted = [token for token, _ in own._draft.children(row)]
        return (
            second
            if second in drafted and first not in drafted
            else choose(own, logits, row, fresh)
        )

    return _around(request.Request, "_choose", choose)


FAULTS = [stale_row, off_by_one_commit, wrong_position, accepted_runner_up]


def main(model, dtype):
    target, reference = load_target(model, dtype=dtype), load_model(model, dtype=dtype)
    prompts = {str(at): target.tokenizer.encode(text) for at, text in enumerate(PROMPTS)}
    for fault in [None, *FAULTS]:
        with fault(target) if fault else contextlib.nullcontext():
            record = run_gate(target, reference, prompts, max_new_tokens=24, max_draft=16)
        failed = [check for check in record.checks if check.status == "failed"]
        worst = max(check.max_logit_error or 0 for check in record.checks)
        print(
            f"{fault.__name__ if fault else 'no fault'}: {len(failed)} of {len(record.checks)} "
            f"checks failed; largest logit error {worst:.2g}; {Limits.of(record.noise, dtype)}; "
            + (failed[0].detail if failed else f"{len(record.roundings)} tokens rounded"),
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
