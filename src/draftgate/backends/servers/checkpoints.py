"""What a model's file says of it: the kind of drafter that it is, and which target it fits."""

import contextlib
import json
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

_SPARE_TOKENS = 128  # Vocabularies may be padded to different sizes.
_SAMPLED_TOKENS = slice(5, None, 97)
_MTP_KEYS = ("num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_modules")


class Kind(StrEnum):
    MODEL = "draft model"
    EAGLE = "EAGLE head"
    EAGLE3 = "EAGLE-3 head"
    DFLASH = "DFlash head"
    DSPARK = "DSpark head"
    MTP = "MTP layers"


@dataclass(frozen=True, slots=True)
class Checkpoint:
    kind: Kind = Kind.MODEL
    has_mtp: bool = False
    width: int | None = None  # Of its hidden state or, for a head, of its target's.
    vocabulary: int | None = None
    some_tokens: tuple[str, ...] = ()
    block: int | None = None  # The tokens that a head drafts in one step, and one more.
    layers: int | None = None  # Of a folder's model.

    def misfit(self, target: "Checkpoint") -> str:
        """Why it cannot draft for `target`. Empty if nothing shows that."""
        if (
            self.kind is not Kind.MODEL
            and self.width
            and (target.width or self.width) != self.width
        ):
            return f"it is for a hidden size of {self.width}, and the target has {target.width}"
        own, theirs = self.vocabulary, target.vocabulary
        if own and theirs and abs(own - theirs) > _SPARE_TOKENS:
            return f"its vocabulary has {own:,} tokens, and the target's {theirs:,}"
        pairs = [*zip(self.some_tokens, target.some_tokens, strict=False)][:-2]  # Not the padding.
        return "its tokens are not the target's" if any(a != b for a, b in pairs) else ""


def read_checkpoint(name: str, folder: Path, *, download: bool = False) -> Checkpoint | None:
    """Of a GGUF file, a folder or a hub id. None if it cannot be read."""
    path = folder / Path(name).expanduser()
    with contextlib.suppress(OSError, ValueError, KeyError, IndexError, AttributeError):
        if path.is_file():
            return _of_gguf(path)
        if path.is_dir():
            return _of_config(json.loads((path / "config.json").read_bytes()))
        from huggingface_hub import hf_hub_download

        file = hf_hub_download(name, "config.json", local_files_only=not download)
        return _of_config(json.loads(Path(file).read_bytes()))
    return None


def _of_gguf(path: Path) -> Checkpoint:
    from gguf import GGUFReader

    file = GGUFReader(path)
    architecture = file.fields["general.architecture"].contents()
    tensors, tokens = {one.name for one in file.tensors}, file.get_field("tokenizer.ggml.tokens")

    def value(key: str) -> Any:
        field = file.get_field(f"{architecture}.{key}")
        return field.contents() if field else None

    kind = {"eagle3": Kind.EAGLE3, "dflash": Kind.DFLASH}.get(architecture, Kind.MODEL)
    if kind is Kind.DFLASH and "markov_w1.weight" in tensors:
        kind = Kind.DSPARK
    elif any(".nextn." in name for name in tensors) and "blk.0.attn_norm.weight" not in tensors:
        kind = Kind.MTP
    return Checkpoint(
        kind=kind,
        has_mtp=bool(value("nextn_predict_layers")),
        width=value("target_hidden_size") or value("embedding_length"),
        vocabulary=len(tokens.data) if tokens else None,
        some_tokens=tuple(tokens.contents(_SAMPLED_TOKENS)) if tokens else (),
        block=value("block_size"),
    )


def _of_config(config: dict[str, Any]) -> Checkpoint:
    own = config | (config.get("text_config") or config.get("transformer_layer_config") or {})
    names = f"{config.get('architectures')} {config.get('speculators_model_type')}".lower()
    marks = {
        Kind.DSPARK: "dspark" in names,
        Kind.DFLASH: "dflash" in names or "dflash_config" in config,
        Kind.EAGLE3: "eagle3" in names or "draft_vocab_size" in config,
        Kind.EAGLE: "eagle" in names,
    }
    return Checkpoint(
        kind=next((kind for kind, marked in marks.items() if marked), Kind.MODEL),
        has_mtp=any(own.get(key) for key in _MTP_KEYS),
        width=own.get("target_hidden_size") or own.get("hidden_size"),
        vocabulary=own.get("vocab_size"),
        block=own.get("block_size"),
        layers=own.get("num_hidden_layers"),
    )
