"""Put a checkpoint behind an engine."""

from pathlib import Path
from typing import Any

from draftgate.errors import ConfigError
from draftgate.targets.checkpoint import Checkpoint, load_model, load_tokenizer
from draftgate.targets.choices import ENGINES
from draftgate.targets.fused.engine import FusedTarget, held_bytes
from draftgate.targets.fused.weights import missing_feature
from draftgate.targets.protocol import Target
from draftgate.targets.sources import TINY
from draftgate.targets.stock.engine import TransformersTarget


def load_target(
    name_or_folder: str | Path,
    engine: str = "auto",
    dtype: Any = "float32",
    *,
    device: Any = "cpu",
    revision: str | None = None,
) -> Target:
    """Load a hub model or a checkpoint folder. Tokenizer files are optional.

    `auto` is the fused engine where it implements every feature of the model, and the
    transformers engine elsewhere.
    """
    if engine not in ENGINES:
        raise ConfigError(f"engine must be one of {', '.join(ENGINES)}, not {engine!r}")
    return behind_engine(name_or_folder, engine, dtype, device, revision, rounded=False)


def behind_engine(
    name_or_folder: str | Path,
    engine: str,
    dtype: Any,
    device: Any,
    revision: str | None,
    rounded: bool,
) -> Target:
    """`rounded` is for a drafter's model: 8-bit weights where the native kernel runs it."""
    if name_or_folder == TINY or engine == "transformers":
        model = load_model(name_or_folder, revision, dtype, device)
    else:
        model = _for_fusing(Checkpoint.open(name_or_folder, revision, dtype, device))
    tokenizer = load_tokenizer(name_or_folder, revision)
    if engine == "fused" or (engine == "auto" and not missing_feature(model)):
        return FusedTarget(model, tokenizer, rounded=rounded)
    return TransformersTarget(model, tokenizer)


def _for_fusing(checkpoint: Checkpoint) -> Any:
    """Left in its files where the fused engine can take it from there, a matrix at a time."""
    if checkpoint.mappable:
        checkpoint.require(held_bytes(checkpoint.stored, checkpoint.dtype, checkpoint.device))
        if (model := checkpoint.mapped()) is not None and not missing_feature(model):
            return model
    model = checkpoint.whole()
    if not missing_feature(model):
        checkpoint.require(checkpoint.whole_bytes, "the fused engine's copy of its weights")
    return model
