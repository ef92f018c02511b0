import pytest
import torch
from support.families import tiny

from draftgate.targets.stock.engine import TransformersTarget

TOLERANCE = 1e-4


class Pair:
    """A target, and an untouched twin of its model that gives the right logits."""

    def __init__(self, family, **overrides):
        self.target = TransformersTarget(tiny(family, **overrides))
        self.reference = tiny(family, **overrides)

    @torch.inference_mode()
    def uncached(self, tokens):
        return self.reference(torch.tensor([tokens]), use_cache=False).logits[0]

    def start(self, prompt, reserve=8):
        session, logits = self.target.prefill(prompt, reserve)
        assert (logits - self.uncached(prompt)[-1]).abs().max() < TOLERANCE
        assert session.length == len(prompt)
        return Request(self, session, list(prompt))


class Request:
    """A session, and the tokens that it should hold."""

    def __init__(self, pair, session, history):
        self.pair, self.session, self.history = pair, session, history

    def verify(self, block):
        return self.pair.target.verify([(self.session, block)])[0]

    def error(self, block, logits):
        """The largest difference, on any row, from an uncached forward of that row's path."""
        assert logits.shape == (len(block.tokens), self.pair.target.info.vocab_size)
        errors = []
        for leaf in set(range(len(block.tokens))) - set(block.parents):
            path = block.path(leaf)
            expected = self.pair.uncached(self.history + [block.tokens[row] for row in path])
            errors.append((logits[path] - expected[len(self.history) :]).abs().max())
        return torch.stack(errors).max()

    def finish(self, block, logits, rows):
        assert self.error(block, logits) < TOLERANCE
        self.session.commit(rows)
        self.history += [block.tokens[row] for row in rows]
        assert self.session.length == len(self.history)

    def round(self, block, rows):
        self.finish(block, self.verify(block), rows)


@pytest.fixture(scope="session")
def pair_of():
    """Pairs are shared between tests, which a target's lack of request state allows."""
    pairs = {}

    def get(family, **overrides):
        key = (family, repr(overrides))
        if key not in pairs:
            pairs[key] = Pair(family, **overrides)
        return pairs[key]

    return get


@pytest.fixture
def text():
    """Gives fresh random token ids on each call."""
    generator = torch.Generator().manual_seed(0)
    return lambda count: torch.randint(64, (count,), generator=generator).tolist()
