"""A loaded transformers model as a `Target`."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from draftgate.errors import UnsupportedError
from draftgate.targets.attention import without_cudnn_attention
from draftgate.targets.protocol import Anatomy, Block, FeatureKind, TargetInfo, anatomy_of
from draftgate.targets.stock.arguments import check_tokens, check_work
from draftgate.targets.stock.features import capture, tap_final_norm, tap_layers
from draftgate.targets.stock.geometry import Geometry
from draftgate.targets.stock.layout import Layout
from draftgate.targets.stock.packing import describe_linear_layers, pack_linear_layers
from draftgate.targets.stock.routing import RoutedCache, install_routing
from draftgate.targets.stock.selfcheck import SelfCheck
from draftgate.targets.stock.session import StockSession

_MAX_RESERVE = 1024  # A budget may be far beyond what is ever generated, and buffers can grow.


class TransformersTarget:
    """Takes over `model` and changes it, so a reference must be another instance.

    A *routed* model verifies trees from many sessions in one forward. Any other verifies one chain
    at a time under its own masks. The load-time check decides which, or refuses the model.
    """

    def __init__(self, model: Any, tokenizer: Any = None) -> None:
        self._layout = Layout.of(model)
        self.model = model
        self.tokenizer = tokenizer
        self.generation_config = model.generation_config
        self._device = model.device
        self._arguments = set(inspect.signature(model.forward).parameters)
        try:
            self._prepare()
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # Unknown model code can fail in any way.
            raise UnsupportedError(
                f"{type(model).__name__} ({model.config.model_type}) cannot be decoded "
                f"speculatively: {str(error).rstrip('.')}. See docs/reference/engine.md."
            ) from error

    def prefill(
        self, prompt: Sequence[int], reserve: int, features: FeatureKind | None = None
    ) -> tuple[StockSession, torch.Tensor]:
        check_tokens(self.info, prompt, last_position=len(prompt) - 1)
        if features is not None and not self._has_features:
            raise UnsupportedError(
                f"{type(self.model).__name__} has no final norm to read features from. "
                "Use a drafter that needs only tokens."
            )
        if isinstance(features, tuple):
            anatomy_of(self).require(features)
        cache = self._layout.new_cache(min(max(reserve, 0), _MAX_RESERVE), self.info.can_batch)
        with capture([features]) as captured:
            logits = self._forward(prompt, range(len(prompt)), logit_rows=1, cache=cache)
        session = StockSession(self, cache, self._device, features)
        session.keep_features(captured, slice(None))
        return session, self._owned(logits[0])

    def verify(self, work: Sequence[tuple[Any, Block]]) -> list[torch.Tensor]:
        check_work(self, work)
        for session, block in work:
            session.block = Block(tuple(block.tokens), tuple(block.parents))
        if work and self.info.can_batch:
            return self._verify_packed(work)
        return [self._verify_chain(session, block) for session, block in work]

    def _verify_packed(self, work: Sequence[tuple[StockSession, Block]]) -> list[torch.Tensor]:
        blocks = [(s.cache, Geometry(block, s.length, self._device)) for s, block in work]
        tokens = [token for _, block in work for token in block.tokens]
        positions = [position for _, geometry in blocks for position in geometry.positions]
        cache = RoutedCache(blocks, self._device)
        with capture(session.feature_kind for session, _ in work) as captured:
            logits = self._forward(tokens, positions, len(tokens), cache, cache.no_mask)
        for (session, _), rows in zip(work, cache.spans, strict=True):
            session.keep_features(captured, rows)
        return [self._owned(logits[rows]) for rows in cache.spans]

    def _verify_chain(self, session: StockSession, block: Block) -> torch.Tensor:
        width = len(block.tokens)
        # With one state fewer, Mamba scans row 0 from a zero state and says nothing.
        session.cache.activate_past_recording(recurrent_states_to_keep=width)
        positions = range(session.length, session.length + width)
        with capture([session.feature_kind]) as captured:
            logits = self._forward(block.tokens, positions, width, session.cache)
        session.keep_features(captured, slice(None))
        return self._owned(logits)

    @torch.inference_mode()
    @without_cudnn_attention()
    def _forward(
        self,
        tokens: Sequence[int],
        positions: Sequence[int],
        logit_rows: int,
        cache: Any = None,
        mask: torch.Tensor | None = None,
    ) -> torch.Tensor:
        ids = torch.tensor([list(tokens), list(positions)], dtype=torch.long, device=self._device)
        inputs: dict[str, Any] = {"attention_mask": mask, "use_cache": cache is not None}
        if "position_ids" in self._arguments:
            inputs["position_ids"] = ids[1:]
        if "logits_to_keep" in self._arguments:
            inputs["logits_to_keep"] = logit_rows
        if cache is not None:
            inputs["cache"] = cache
        return self.model(ids[:1], return_dict=True, **inputs).logits[0, -logit_rows:]

    def _owned(self, logits: torch.Tensor) -> torch.Tensor:
        """A copy made outside inference mode, which the caller may change in place."""
        return logits[..., : self.info.vocab_size].to(torch.float32, copy=True)

    def _prepare(self) -> None:
        model, layout = self.model, self._layout
        embedded = model.get_input_embeddings().weight.shape[0]
        check = SelfCheck(
            lambda tokens: self._forward(tokens, range(len(tokens)), len(tokens)),
            min(embedded, model.config.get_text_config(decoder=True).vocab_size),
            model.dtype,
        )
        self.info = TargetInfo(
            engine="transformers",
            kernels="",
            commit="",
            device=str(self._device),
            dtype=str(model.dtype).removeprefix("torch."),
            vocab_size=min(embedded, check.logit_count),
            context_limit=layout.context_limit,
            can_branch=True,
            can_batch=True,
            weight_bytes=_step_bytes(model),
        )
        self._tap()
        pack_linear_layers(model)
        routed = layout.routable and self._try_routing(check)
        if not routed:
            self.info = replace(self.info, can_branch=False, can_batch=False)
            check.chains(self)
        mixing = f"{'routed' if routed else 'stock'} {model.config._attn_implementation}"
        self.info = replace(
            self.info,
            kernels=f"{describe_linear_layers(model)}, {mixing}",
            commit=layout.describe_commit(routed),
        )

    def _tap(self) -> None:
        def probe() -> None:
            self._forward([0] * 3, range(3), 1)

        table = self.model.get_input_embeddings().weight.detach()
        self._has_features = tap_final_norm(self.model, probe, 3)
        self.anatomy: Anatomy | None = None
        if self._has_features and (layers := tap_layers(self.model, probe, (3, table.shape[1]))):
            source = str(self.model.config.name_or_path)
            self.anatomy = Anatomy(
                source, layers, table.shape[1], lambda ids: table[list(ids)].float()
            )

    def _try_routing(self, check: SelfCheck) -> bool:
        modules = install_routing(self.model)
        try:
            check.trees_and_batches(self)
            check.chains(self)
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except Exception:  # The model's code needs more of a cache than `RoutedCache` offers.
            for module in modules:
                del module.forward
            return False
        return True


def _step_bytes(model: Any) -> int:
    """The weights that one row reads: no lookup table but a tied one, and only chosen experts."""
    head = getattr(model.get_output_embeddings(), "weight", None)
    tables = {id(m.weight) for m in model.modules() if isinstance(m, torch.nn.Embedding)}
    chosen = getattr(model.config.get_text_config(decoder=True), "num_experts_per_tok", None)
    total = 0
    for name, weight in model.named_parameters():
        if chosen and ".experts." in name and weight.ndim == 3:  # [experts, out, in]
            total += weight[0].nbytes * chosen
        elif weight is head or id(weight) not in tables:
            total += weight.nbytes
    return total
