"""Checks on what a caller passes, all made before any cache changes."""

from collections.abc import Sequence
from typing import Any

from draftgate.errors import ConfigError, InputError, UnsupportedError
from draftgate.targets.protocol import Block, Target, TargetInfo
from draftgate.targets.stock.session import StockSession


def check_work(target: Target, work: Sequence[tuple[Any, Block]]) -> None:
    if len({id(session) for session, _ in work}) < len(work):
        raise ConfigError("A session can have only one block in a verify pass.")
    for session, block in work:
        if not isinstance(session, StockSession) or session.owner is not target:
            raise ConfigError("This session comes from another target's prefill.")
        if session.block is not None:
            raise ConfigError("Commit this session's last block before verifying another.")
        parents = list(block.parents)
        ordered = all(0 <= parent < row for row, parent in enumerate(parents[1:], 1))
        if len(parents) != len(block.tokens) or parents[:1] != [-1] or not ordered:
            raise ConfigError(
                f"A block needs one parent for each token: -1, then earlier rows. Got {parents}."
            )
        if not (target.info.can_branch or block.is_chain):
            raise UnsupportedError("This model verifies chains only. Give it one path of the tree.")
        check_tokens(target.info, block.tokens, session.length + max(block.depths()))


def check_tokens(info: TargetInfo, tokens: Sequence[int], last_position: int) -> None:
    if len(tokens) == 0:
        raise InputError("The prompt is empty. Give at least one token.")
    for token in (min(tokens), max(tokens)):
        if not 0 <= token < info.vocab_size:
            raise InputError(f"Token id {token} is outside the vocabulary of {info.vocab_size}.")
    if info.context_limit is not None and last_position >= info.context_limit:
        raise InputError(
            f"{last_position + 1} tokens do not fit this model's context of {info.context_limit}. "
            "Shorten the prompt or generate fewer tokens."
        )
