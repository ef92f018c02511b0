"""What training any drafter comes to: steps, a checkpoint picked by acceptance, and a file."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from draftgate.decoding.clock import now_ms
from draftgate.drafters.learned.base import LearnedDrafter
from draftgate.drafters.learned.file import save_learned
from draftgate.errors import InputError
from draftgate.training.drafting.calibrate import calibrate
from draftgate.training.drafting.corpus import Corpus
from draftgate.training.drafting.frozen import FrozenParts
from draftgate.training.drafting.offline import offline_rounds, spread_positions
from draftgate.training.drafting.shards import Stream
from draftgate.training.schedule import Schedule
from draftgate.training.trainer import TrainingRun, train

_TUNE_DEPTH = 3
_AMPERE = (8, 0)  # The first compute capability with bfloat16 instructions.


def precision_on(device: torch.device | str, asked: str) -> str:
    """`auto` is bfloat16 only where the device has it: emulated, it is many times slower."""
    if asked != "auto":
        return asked
    kind = torch.device(device).type
    if kind == "cuda":
        return "bfloat16" if torch.cuda.get_device_capability(device) >= _AMPERE else "float32"
    has = torch.cpu.get_capabilities() if kind == "cpu" else {}
    return "bfloat16" if has.get("avx512_bf16") or has.get("amx_bf16") else "float32"


@dataclass(frozen=True, slots=True, kw_only=True)
class Recipe:
    """Arms with equal steps, streams and positions have the same budget in tokens seen."""

    steps: int
    streams: int  # In a batch.
    positions: int  # That are predicted in each of them.
    learning_rate: float
    time_limit_s: float
    evaluations: int
    tune_positions: int  # Of each evaluation, and of the calibration.
    weight_decay: float = 0.1
    precision: str = "auto"

    def schedule(self, device: torch.device | str = "cpu") -> Schedule:
        every = -(-self.steps // self.evaluations)
        rates = self.learning_rate, self.steps // 20
        precision = precision_on(device, self.precision)
        return Schedule(self.steps, *rates, every, self.time_limit_s, self.weight_decay, precision)


@dataclass(frozen=True, slots=True)
class TrainingInputs:
    shards: Sequence[Path]
    tune: Sequence[Stream]
    parts: FrozenParts
    folder: Path  # For the weights, and the state to resume from.
    seed: int


@dataclass(frozen=True, slots=True)
class TrainedDrafter:
    path: Path
    run: TrainingRun  # Its curve has first_draft and accepted_length, on the tune streams.
    teacher_tokens: int  # Output tokens in the shards that it trained on.
    tokens_seen: int  # Predicted positions over all steps, padding included.
    history_models: tuple[str, ...]  # Who wrote those shards' histories.
    seconds: float  # The run's, and the calibration's.


@dataclass(frozen=True, slots=True)
class Learner:
    """A task for the trainer, judged by the acceptance of the drafter that it would make now."""

    model: nn.Module  # The part that is trained.
    loss: Callable[[int], Tensor]
    drafter: Callable[[], LearnedDrafter]  # A chain.
    inputs: TrainingInputs
    recipe: Recipe

    def __post_init__(self) -> None:
        if all(len(stream.outputs) < 2 for stream in self.inputs.tune):
            raise InputError("picking a checkpoint needs a tune stream of two tokens or more")

    def evaluate(self) -> dict[str, float]:
        tune, parts = self.inputs.tune, self.inputs.parts
        at = spread_positions(tune, self.recipe.tune_positions)
        rounds = offline_rounds(self.drafter(), tune, parts, max_draft=_TUNE_DEPTH, positions=at)
        count = max(1, len(rounds))
        return {
            "first_draft": sum(round_.accepted > 0 for round_ in rounds) / count,
            "accepted_length": sum(round_.accepted for round_ in rounds) / count,
        }


def fit(
    learner: Learner,
    corpus: Corpus,
    *,
    rate_scales: Mapping[str, float] | None = None,
    basis: str = "",
) -> TrainedDrafter:
    """Write drafter.safetensors. Called again, it goes on from the state saved there.

    `basis` names anything else that the weights depend on.
    """
    recipe, inputs = learner.recipe, learner.inputs
    path, device = inputs.folder / "drafter.safetensors", str(inputs.parts.device)
    tune_tokens = hash(tuple(tuple(stream.tokens.tolist()) for stream in inputs.tune))
    untimed = {name: value for name, value in asdict(recipe).items() if "time_limit" not in name}
    run = train(
        learner,
        recipe.schedule(device),
        inputs.folder / "drafter.state.safetensors",
        seed=inputs.seed,
        identity=f"{untimed} {corpus.sha256} {tune_tokens} {basis}",
        keep_best="accepted_length",
        rate_scales=rate_scales,
    )
    began_ms, drafter = now_ms(device), learner.drafter()
    drafter.calibrations = calibrate(drafter, inputs.tune, inputs.parts, recipe.tune_positions)
    save_learned(drafter, corpus.binding, corpus.history_models, path)
    seen = recipe.steps * recipe.streams * recipe.positions
    seconds = run.elapsed_s + (now_ms(device) - began_ms) / 1e3
    authors = tuple(corpus.history_models)
    return TrainedDrafter(path, run, corpus.output_tokens, seen, authors, seconds)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        yield


def masked_mean(values: Tensor, real: Tensor) -> Tensor:
    return (values * real).sum() / real.sum().clamp(min=1)
