"""A small autoregressive model over a reduced vocabulary, run on the fused engine."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM

from draftgate.drafters.assistant import Assistant
from draftgate.drafters.learned.base import Calibration, LearnedDrafter
from draftgate.drafters.learned.vocabulary import OTHER, slot_table, to_slots
from draftgate.drafters.source import Candidates, Path, Source
from draftgate.errors import ConfigError
from draftgate.targets.fused.engine import FusedTarget


@dataclass(frozen=True, slots=True)
class AssistantConfig:
    target_vocab_size: int
    vocab_size: int
    width: int
    heads: int
    layers: int

    def __post_init__(self) -> None:
        if min(self.width, self.heads, self.layers, self.vocab_size - 1) < 1:
            raise ConfigError("the assistant needs a width, heads, layers and 2 tokens or more")
        if self.width % (2 * self.heads):
            raise ConfigError(f"width ({self.width}) must split into heads of an even size")


class SmallModel(nn.Module):
    tokens: Tensor  # [vocab_size], the target's token in each slot

    def __init__(self, config: AssistantConfig) -> None:
        super().__init__()
        self.config = config
        llama = AutoConfig.for_model(
            "llama",
            vocab_size=config.vocab_size,
            hidden_size=config.width,
            intermediate_size=3 * config.width,
            num_hidden_layers=config.layers,
            num_attention_heads=config.heads,
            max_position_embeddings=1 << 20,
            tie_word_embeddings=True,
            bos_token_id=None,
            eos_token_id=None,
        )
        self.llama = AutoModelForCausalLM.from_config(llama, attn_implementation="eager")
        self.register_buffer("tokens", torch.arange(config.vocab_size) - 1)


class SmallAssistant(LearnedDrafter):
    name = "small_assistant"
    proposal_law = "point_mass"

    def __init__(
        self, model: SmallModel, shape: str = "tree", calibrations: Sequence[Calibration] = ()
    ) -> None:
        super().__init__(model, shape, calibrations)
        llama = copy.deepcopy(model.llama).eval().requires_grad_(False)
        for weight in llama.parameters():
            weight.copy_(weight.bfloat16())  # The engine then stores them in 16 bits.
        engine = FusedTarget(llama)
        self._assistant = Assistant(engine, engine)
        self._table = slot_table(model.tokens, model.config.target_vocab_size).tolist()
        self._tokens = model.tokens.tolist()

    def raw_source(self, prompt: Sequence[int]) -> Source:
        source = self._assistant.source(to_slots(self._table, prompt))
        return _Translated(source, self._table, self._tokens)


class _Translated:
    def __init__(self, source: Source, table: list[int], tokens: list[int]) -> None:
        self._source, self._table, self._tokens, self.wave = source, table, tokens, source.wave
        self._history: list[int] = []

    def advance(self, history: Sequence[int]) -> None:
        self._history += to_slots(self._table, history[len(self._history) :])
        self._source.advance(self._history)

    def expand(self, paths: Sequence[Path]) -> list[Candidates]:
        answers = self._source.expand([tuple(to_slots(self._table, path)) for path in paths])
        return [
            {self._tokens[slot]: chance for slot, chance in found.items() if slot != OTHER}
            for found in answers
        ]
