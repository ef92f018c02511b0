"""A target whose next token is always the last one plus 1, so that a test can be read by eye."""

import torch
from transformers import GenerationConfig

from draftgate.drafters.function import FunctionDrafter
from draftgate.targets.protocol import TargetInfo

VOCAB = 64


class CountingSession:
    features = None

    def __init__(self, prompt):
        self.tokens, self.block = list(prompt), None

    @property
    def length(self):
        return len(self.tokens)

    def commit(self, rows):
        self.tokens += [self.block.tokens[row] for row in rows]
        self.block = None


class CountingTarget:
    tokenizer = None

    def __init__(self, context_limit=None, can_branch=True, **settings):
        self.generation_config = GenerationConfig(**settings)
        self.info = TargetInfo(
            engine="counting",
            kernels="",
            commit="",
            device="cpu",
            dtype="float32",
            vocab_size=VOCAB,
            context_limit=context_limit,
            can_branch=can_branch,
            can_batch=True,
            weight_bytes=0,
        )
        self.passes = []  # For each verify, the length and block of each of its sessions.

    def scores(self, tokens):
        return torch.eye(VOCAB)[[(token + 1) % VOCAB for token in tokens]]

    def prefill(self, prompt, reserve):
        return CountingSession(prompt), self.scores(prompt[-1:])[0]

    def verify(self, work):
        self.passes.append([(session.length, block) for session, block in work])
        for session, block in work:
            session.block = block
        return [self.scores(block.tokens) for _, block in work]


def counter(*matches):
    """Drafts one token for each of `matches`: the right one for a 1, a wrong one for a 0."""
    return FunctionDrafter(
        lambda history, limit: [
            (history[-1] + depth + (0 if match else 20)) % VOCAB
            for depth, match in enumerate(matches, 1)
        ]
    )


def counts(result):
    return [(one.drafted, one.accepted, one.committed) for one in result.rounds]
