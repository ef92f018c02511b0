"""The fused engine: position-indexed caches, so that a commit is little more than a length bump."""

import contextlib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import torch

from draftgate.errors import ConfigError, UnsupportedError
from draftgate.targets.context import declared_context
from draftgate.targets.fused import abi
from draftgate.targets.fused.backend import Backend, Rows
from draftgate.targets.fused.native import NativeBackend
from draftgate.targets.fused.portable import PortableBackend
from draftgate.targets.fused.weights import missing_feature
from draftgate.targets.protocol import Anatomy, Block, Chunks, FeatureKind, TargetInfo, unpaused
from draftgate.targets.stored import Stored

_MOST_RESERVED = 1024  # A generous budget should not cost memory until it is used.
_SPARE_SLOTS = 32  # For the rejected rows of a last block.


@dataclass(frozen=True, slots=True, eq=False)
class Prefilled:
    """A processed prompt. It shares its session's cache, which is written only to later slots."""

    tokens: torch.Tensor
    cache: Any
    hidden: torch.Tensor  # [tokens, taps, width], for drafters that read features.
    taps: Sequence[int]

    @property
    def size_bytes(self) -> int:
        return int(self.cache.nbytes + self.hidden.nbytes)

    def shared(self, tokens: torch.Tensor) -> int:
        """The length of the prefix that `tokens` have in common with these."""
        length = min(len(tokens), len(self.tokens))
        return int((tokens[:length] == self.tokens[:length]).cumprod(0).sum())


class FusedSession:
    def __init__(
        self,
        backend: Backend,
        slots: int,
        features: FeatureKind | None,
        earlier: Any = None,
        reused: int = 0,
    ) -> None:
        """It starts with the first `reused` tokens of the `earlier` cache."""
        self.backend = backend
        self._slots = slots
        self.cache = backend.cache(slots, earlier, reused)
        self._block: Block | None = None
        self.length = self.reused = reused
        self.feature_kind = features
        self.features: torch.Tensor | None = None

    def begin(self, block: Block, depths: list[int]) -> Rows:
        if (needed := self.length + len(depths)) > self._slots:
            self._slots = needed + needed // 2
            self.cache = self.backend.cache(self._slots, self.cache, self.length)
        self._block = block
        return Rows(self.cache, self.length, block, depths)

    def commit(self, rows: Sequence[int]) -> None:
        block = self._block
        if block is None:
            raise ConfigError("there is no scored block to commit")
        if not rows or not 0 <= rows[-1] < len(block.tokens) or block.path(rows[-1]) != list(rows):
            raise ConfigError(f"rows {list(rows)} are not a path from row 0 of the scored block")
        if rows[-1] != len(rows) - 1:
            self.backend.compact(self.cache, self.length, rows)
        self.length += len(rows)
        self._block = None


class FusedTarget:
    def __init__(self, model: Any, tokenizer: Any = None, *, rounded: bool = False) -> None:
        """`rounded` lets the native kernel keep 8-bit weights, which only a drafter may do."""
        if feature := missing_feature(model):
            raise UnsupportedError(
                f"the fused engine does not implement {feature}; use the transformers engine"
            )
        self._backend = _fastest_backend(model, rounded)
        self.generation_config = model.generation_config
        self.tokenizer = tokenizer
        self._final_norm = model.model.norm
        self._context_limit = cast(int, declared_context(model.config))
        config, embed = model.config, partial(_embed, self._backend, model.config.vocab_size)
        self.anatomy = Anatomy(
            str(config.name_or_path), config.num_hidden_layers, config.hidden_size, embed
        )
        self.info = TargetInfo(
            engine="fused",
            kernels=self._backend.kernels,
            commit="length bump; a tree's path is compacted",
            device=str(model.device),
            dtype=str(model.dtype).removeprefix("torch."),
            vocab_size=model.config.vocab_size,
            context_limit=self._context_limit,
            can_branch=True,
            can_batch=True,
            weight_bytes=self._backend.weight_bytes,
            screens=self._backend.screens,
        )

    def prefill(
        self, prompt: Sequence[int], reserve: int, features: FeatureKind | None = None
    ) -> tuple[FusedSession, torch.Tensor]:
        return unpaused(self.prefill_in_chunks(prompt, reserve, features))

    def prefill_in_chunks(
        self, prompt: Sequence[int], reserve: int, features: FeatureKind | None = None
    ) -> Chunks[tuple[FusedSession, torch.Tensor]]:
        session = FusedSession(self._backend, _slots(prompt, reserve), features)
        taps = self.taps(features)
        logits, hidden = yield from self._fill(session, prompt, taps)
        if hidden:
            self._keep_features(session, torch.cat(hidden), taps)
        return session, logits

    def prefill_after(
        self,
        earlier: Prefilled | None,
        prompt: Sequence[int],
        reserve: int,
        features: FeatureKind | None,
        taps: Sequence[int],
    ) -> Chunks[tuple[FusedSession, torch.Tensor, Prefilled]]:
        """As `prefill`, but it copies what `earlier` shares with all but the last token.

        `taps` are those of `earlier`, and include those of `features`.
        """
        slots, tokens = _slots(prompt, reserve), torch.tensor(prompt)
        reused = earlier.shared(tokens[:-1]) if earlier else 0
        session = FusedSession(self._backend, slots, features, earlier and earlier.cache, reused)
        logits, hidden = yield from self._fill(session, prompt, taps)
        whole = torch.cat([earlier.hidden[:reused], *hidden] if earlier else hidden)
        self._keep_features(session, whole.clone() if features else whole, taps)
        return session, logits, Prefilled(tokens, session.cache, whole, taps)

    def taps(self, *kinds: FeatureKind | None) -> list[int]:
        """The layers whose inputs these features are made of."""
        taps = set[int]()
        for kind in kinds:
            if isinstance(kind, tuple):
                self.anatomy.require(kind)
                taps.update(kind)
            elif kind:
                taps.add(self.anatomy.layers)
        return sorted(taps)

    def _fill(
        self, session: FusedSession, prompt: Sequence[int], taps: Sequence[int]
    ) -> Chunks[tuple[torch.Tensor, list[torch.Tensor]]]:
        hidden, start = [], session.length
        chunks = -(-(left := len(prompt) - start) // self._backend.prefill_rows)
        for chunk in range(1, chunks + 1):
            tokens = prompt[session.length : start + left * chunk // chunks]
            rows = self._begin(session, Block.chain(tokens))
            output = self._backend.forward([rows], int(chunk == chunks), taps)
            session.commit(range(len(tokens)))
            if output.hidden is not None:
                hidden.append(output.hidden)
            if chunk < chunks:
                yield session.length
        return output.logits[0], hidden

    def verify(self, work: Sequence[tuple[FusedSession, Block]]) -> list[torch.Tensor]:
        return self._score(work, greedy=False)

    def verify_greedy(self, work: Sequence[tuple[FusedSession, Block]]) -> list[torch.Tensor]:
        return self._score(work, greedy=True)

    def _score(
        self, work: Sequence[tuple[FusedSession, Block]], greedy: bool
    ) -> list[torch.Tensor]:
        if not work:
            return []
        if len({id(session) for session, _ in work}) < len(work):
            raise ConfigError("a session can have only one block in a verify pass")
        counts = [len(block.tokens) for _, block in work]
        rows = [self._begin(session, block) for session, block in work]
        taps = self.taps(*(session.feature_kind for session, _ in work))
        output = self._backend.forward(rows, sum(counts), taps, greedy)
        if output.hidden is not None:
            for (session, _), hidden in zip(work, output.hidden.split(counts), strict=True):
                self._keep_features(session, hidden, taps)
        return [output.logits] if len(work) == 1 else list(output.logits.split(counts))

    def _keep_features(
        self, session: FusedSession, hidden: torch.Tensor, taps: Sequence[int]
    ) -> None:
        if isinstance(kind := session.feature_kind, tuple):
            own = hidden if list(kind) == taps else hidden[:, [taps.index(one) for one in kind]]
            session.features = own.flatten(1).float()
        elif kind:
            with torch.no_grad():
                last = hidden[:, -1].contiguous()
                session.features = (self._final_norm(last) if kind == "post_norm" else last).float()

    def _begin(self, session: FusedSession, block: Block) -> Rows:
        # The native kernel indexes memory with these numbers, so none may go unchecked.
        if not isinstance(session, FusedSession) or session.backend is not self._backend:
            raise ConfigError("the session comes from another target's prefill")
        tokens, parents = block.tokens, block.parents
        if not tokens or len(parents) != len(tokens) or parents[0] != -1:
            raise ConfigError("a block needs a root row and one parent for each token")
        if any(not 0 <= parents[row] < row for row in range(1, len(tokens))):
            raise ConfigError("each row of a block must come after its parent")
        _check_tokens(tokens, self.info.vocab_size)
        depths = block.depths()
        if session.length + max(depths) >= self._context_limit:
            raise ConfigError(f"a row would sit past the context of {self._context_limit} tokens")
        return session.begin(block, depths)


def _check_tokens(tokens: Sequence[int], vocab_size: int) -> None:
    if min(tokens) < 0 or max(tokens) >= vocab_size:
        raise ConfigError(f"token ids must lie in 0..{vocab_size - 1}")


def _embed(backend: Backend, vocab_size: int, tokens: Sequence[int]) -> torch.Tensor:
    _check_tokens(tokens, vocab_size)
    return backend.embed(tokens)


def _slots(prompt: Sequence[int], reserve: int) -> int:
    if not prompt:
        raise ConfigError("the prompt is empty")
    return len(prompt) + min(reserve, _MOST_RESERVED) + _SPARE_SLOTS


def held_bytes(stored: Stored, dtype: torch.dtype, device: torch.device) -> int:
    """The native kernel keeps bfloat16 weights as they are."""
    if _is_native(dtype, device) and stored.dtype == torch.bfloat16:
        with contextlib.suppress(UnsupportedError):  # The fallback widens them.
            abi.library(abi.chosen_compiler())
            return stored.count * stored.dtype.itemsize
    return stored.count * dtype.itemsize


def _is_native(dtype: torch.dtype, device: torch.device) -> bool:
    return device.type == "cpu" and dtype in (torch.float32, torch.bfloat16)


def _fastest_backend(model: Any, rounded: bool) -> Backend:
    if _is_native(model.dtype, model.device):
        try:
            return NativeBackend(model, rounded=rounded)
        except UnsupportedError as error:
            warnings.warn(f"{error}; the fused engine falls back to slower kernels", stacklevel=3)
    return PortableBackend(model)
