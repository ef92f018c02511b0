"""Write a plain Llama checkpoint as a GGUF file. llama.cpp's own converter knows the rest."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import gguf

from draftgate.errors import DraftgateError, UnsupportedError
from draftgate.evidence.hashing import replacing
from draftgate.targets.checkpoint import load_model, load_tokenizer
from draftgate.targets.gguf_parts import adjacent_pairs, finish

# llama.cpp's name for each way of splitting text, by the steps of the tokenizer's own.
_SPLITTERS = {("ByteLevel",): "gpt-2", ("Digits", "ByteLevel"): "smollm"}


def write_gguf(model: Any, path: Path, tokenizer: Any = None, precision: str = "F16") -> None:
    """`precision` is that of the matrices. Without a tokenizer the file has no vocabulary."""
    config, head_dim = model.config, model.model.layers[0].self_attn.head_dim
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{precision}"])
    if tokenizer is None:
        writer.add_tokenizer_model("no_vocab")
    else:
        _add_vocabulary(writer, tokenizer, config.vocab_size)
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_dim)
    writer.add_value_length(head_dim)
    writer.add_rope_dimension_count(head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        weight = weight.detach()
        if ".q_proj." in name or ".k_proj." in name:
            weight = adjacent_pairs(weight, head_dim)
        known = names.get_name(name, try_suffixes=(".weight", ".bias"))
        kind = gguf.GGMLQuantizationType[precision if weight.ndim > 1 else "F32"]
        writer.add_tensor(known, gguf.quantize(weight.float().numpy(), kind), raw_dtype=kind)
    finish(writer)


def refuse_unknown(config: Any) -> None:
    rope = getattr(config, "rope_parameters", {}).get("rope_type")
    if (config.model_type, rope) != ("llama", "default"):
        raise UnsupportedError("this model needs llama.cpp's own convert_hf_to_gguf.py")


def _add_vocabulary(writer: Any, tokenizer: Any, size: int) -> None:
    whole = json.loads(tokenizer.backend_tokenizer.to_str())
    splitter = whole["pre_tokenizer"] or {}
    steps = tuple(step.get("type") for step in splitter.get("pretokenizers", [splitter]))
    if whole["model"]["type"] != "BPE" or steps not in _SPLITTERS:
        raise UnsupportedError("this tokenizer needs llama.cpp's own convert_hf_to_gguf.py")
    tokens = tokenizer.convert_ids_to_tokens(list(range(size)))
    added = {
        one["id"]: gguf.TokenType.CONTROL if one["special"] else gguf.TokenType.USER_DEFINED
        for one in whole["added_tokens"]
    }
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_SPLITTERS[steps])
    writer.add_token_list([token or f"[PAD{at}]" for at, token in enumerate(tokens)])
    writer.add_token_types([added.get(at, gguf.TokenType.NORMAL) for at in range(size)])
    # The list must not be empty, and no text splits into two EOS tokens.
    merges = whole["model"]["merges"] or [[tokenizer.eos_token] * 2]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_eos_token_id(tokenizer.eos_token_id)
    if (bos := tokenizer.bos_token_id) is not None:
        writer.add_bos_token_id(bos)
    writer.add_add_bos_token(tokenizer.encode("a")[:1] == [bos])
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a hub id or a folder")
    parser.add_argument("path", type=Path)
    parser.add_argument("--revision")
    parser.add_argument("--precision", choices=["F32", "F16", "BF16", "Q8_0"], default="F16")
    asked = parser.parse_args()
    try:
        model = load_model(asked.model, asked.revision)
        refuse_unknown(model.config)
        with replacing(asked.path) as scratch:
            write_gguf(model, scratch, load_tokenizer(asked.model, asked.revision), asked.precision)
    except (DraftgateError, OSError) as error:
        print(f"draftgate: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
