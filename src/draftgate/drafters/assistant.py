"""A smaller pretrained model that drafts for a larger one with the same tokenizer."""

import copy
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from draftgate.decoding.draft import Draft
from draftgate.decoding.options import Options
from draftgate.decoding.processors import logits_processors, process
from draftgate.decoding.sampling import DraftSampler
from draftgate.decoding.streams import Law
from draftgate.drafters.shapes import ShapedDrafter, ShapedProposer
from draftgate.drafters.source import Candidates, Path
from draftgate.drafters.topk import top_k
from draftgate.errors import ConfigError, UnsupportedError
from draftgate.targets.load import behind_engine
from draftgate.targets.protocol import Block, Target

_K = 8
_RESERVE = 256  # A hint: the cache grows when a response is longer.
_NO_BUDGET = 1 << 30  # A drafter is not told the request's, and never drafts its last token.


class Assistant(ShapedDrafter):
    """`model` is a hub id, a checkpoint folder or a loaded target, which may be `target` itself.

    One that is loaded here has 8-bit weights on the native kernel, unless `rounded` is off.
    """

    name = "assistant"

    def __init__(
        self,
        target: Target,
        model: str | os.PathLike[str] | Target,
        revision: str | None = None,
        shape: str = "chain",
        rounded: bool = True,
    ) -> None:
        super().__init__(shape)
        if not hasattr(target, "verify"):
            raise ConfigError(f"the assistant needs a target from load_target, not {target!r}")
        if not isinstance(rounded, bool):
            raise ConfigError(f"rounded must be true or false, not {rounded!r}")
        if isinstance(model, str | os.PathLike):
            dtype, device = target.info.dtype, target.info.device
            model = behind_engine(os.fspath(model), "auto", dtype, device, revision, rounded)
        elif not hasattr(model, "verify"):
            raise ConfigError(f"model must be a hub id, a folder or a loaded target, not {model!r}")
        elif revision is not None:
            raise ConfigError("the assistant is already loaded, so it takes no revision")
        _check_same_tokens(target, model)
        self._target, self.model = target, model
        self.proposal_law = "sequential" if shape == "chain" else "point_mass"

    def source(self, prompt: Sequence[int]) -> "_Forwards":
        return _Forwards(self._target, self.model, prompt)

    def start(self, prompt: Sequence[int], sampler: DraftSampler | None = None) -> ShapedProposer:
        if sampler is None:
            return super().start(prompt)
        return _SampledChain(_Draws(self._target, self.model, prompt, sampler))


def _check_same_tokens(target: Target, model: Target) -> None:
    """Every id that both tokenizers define must be the same token, or a special one to both.

    Padding rows do not count.
    """
    if target.tokenizer is None or model.tokenizer is None:
        if target.info.vocab_size != model.info.vocab_size:
            raise UnsupportedError(
                f"the target has {target.info.vocab_size} token ids and the assistant "
                f"{model.info.vocab_size}; add tokenizer files to both, so they can be compared"
            )
        return
    ours, theirs = (
        {index: token for token, index in side.tokenizer.get_vocab().items()}
        for side in (target, model)
    )
    added = [side.tokenizer.added_tokens_decoder.keys() for side in (target, model)]
    for index in sorted((ours.keys() & theirs.keys()) - (added[0] & added[1])):
        if ours[index] != theirs[index]:
            raise UnsupportedError(
                f"the assistant has another tokenizer: id {index} is {theirs[index]!r} to it and "
                f"{ours[index]!r} to the target; choose a smaller model of the target's family"
            )


class _Forwards:
    """Its cache holds committed tokens only, all but the last, so a rejection leaves it right."""

    def __init__(self, target: Target, model: Target, prompt: Sequence[int]) -> None:
        self._model, self._vocab_size = model, target.info.vocab_size
        self.wave = 4 if model.info.can_branch else 1
        self.looks_ahead = model.info.can_branch
        # It predicts the target's choice, so the target's penalties and bans apply.
        self._processors = logits_processors(
            target.generation_config,
            prompt,
            _NO_BUDGET,
            Options().eos_ids(target),
            model.info.device,
        )
        self._history: Sequence[int] = ()
        self._session: Any = None

    def advance(self, history: Sequence[int]) -> None:
        self._history = history

    def expand(self, paths: Sequence[Path]) -> list[Candidates]:
        length, limit = len(self._history), self._model.info.context_limit
        fitting = [path for path in paths if length > 1 and length + len(path) <= (limit or np.inf)]
        waves = [fitting] if self.looks_ahead and fitting else [[path] for path in fitting]
        found: dict[Path, Candidates] = {}
        for wave in waves:
            found.update(zip(wave, self._candidates(wave, self._logits(wave)), strict=True))
        return [found.get(path, {}) for path in paths]

    def _logits(self, paths: Sequence[Path]) -> torch.Tensor:
        """[paths, vocab], from one forward that also catches up with the history."""
        if self._session is None:
            self._session, _ = self._model.prefill(self._readable(self._history[:-1]), _RESERVE)
        tokens = list(self._history[self._session.length :])
        parents = list(range(-1, len(tokens) - 1))
        rows: dict[Path, int] = {(): len(tokens) - 1}
        for node in (path[:depth] for path in paths for depth in range(1, len(path) + 1)):
            if node not in rows:
                rows[node] = len(tokens)
                tokens.append(node[-1])
                parents.append(rows[node[:-1]])
        session = self._session if rows[()] else self._scratch()
        logits = self._model.verify([(session, Block(self._readable(tokens), parents))])[0]
        if rows[()]:
            session.commit(range(rows[()]))
        return logits[[rows[path] for path in paths]]

    def _scratch(self) -> Any:
        """A session for a block of which no row is kept, though a commit must keep the first."""
        if self._model.info.engine == "fused":
            return self._session  # Its uncommitted rows are simply overwritten by the next block.
        with torch.inference_mode():
            return copy.deepcopy(self._session, {id(self._model): self._model})

    def _readable(self, tokens: Sequence[int]) -> list[int]:
        """An id from the target's padding rows has no embedding here, so id 0 stands in."""
        size = self._model.info.vocab_size
        return [token if token < size else 0 for token in tokens]

    def _candidates(self, paths: Sequence[Path], logits: torch.Tensor) -> list[Candidates]:
        if missing := self._vocab_size - logits.shape[1]:  # A negative padding cuts.
            logits = torch.nn.functional.pad(logits, (0, missing), value=-torch.inf)
        if self._processors:
            for row, path in enumerate(paths):
                logits[row] = process(self._processors, [*self._history, *path], logits[row])
        chances, ids = top_k(logits.softmax(dim=1), _K)
        return [
            {token: chance for token, chance in zip(*row, strict=True) if chance > 0}
            for row in zip(ids.tolist(), chances.tolist(), strict=True)
        ]


class _Draws(_Forwards):
    """One candidate for each path: a draw from q, under the request's own sampling settings."""

    def __init__(
        self, target: Target, model: Target, prompt: Sequence[int], sampler: DraftSampler
    ) -> None:
        super().__init__(target, model, prompt)
        self._sampler, self.laws = sampler, list[Law]()

    def _candidates(self, paths: Sequence[Path], logits: torch.Tensor) -> list[Candidates]:
        token, q = self._sampler.sample(logits[0], paths[0])  # A chain expands one path at a time.
        self.laws.append(q)
        return [{token: float(q[token])}]


class _SampledChain(ShapedProposer):
    def __init__(self, draws: _Draws) -> None:
        super().__init__(draws, "chain", f"{Assistant.name}/sampled")
        self._draws = draws

    def propose(self, history: Sequence[int], limit: int, tau: float = 0.0) -> Draft:
        self._draws.laws = []
        return replace(super().propose(history, limit, tau), q=self._draws.laws)
