"""An EAGLE-3 head that was trained here, as llama.cpp reads it."""

from pathlib import Path

import gguf

from draftgate.drafters.learned.eagle_model import EagleModel
from draftgate.targets.gguf_parts import adjacent_pairs, finish

_NAMES = {
    "fc": "fc",
    "norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "blk.0.attn_norm",
    "hidden_norm": "blk.0.attn_norm_2",
    "post_attention_layernorm": "blk.0.ffn_norm",
    "o_proj": "blk.0.attn_output",
    **{f"{part}_proj": f"blk.0.attn_{part}" for part in "qkv"},
    **{f"{part}_proj": f"blk.0.ffn_{part}" for part in ("gate", "up", "down")},
}
_BLOCK = 32  # Weights that share one scale in 8 bits.


def write_head_gguf(path: Path, model: EagleModel) -> None:
    """In 8 bits. The server lends it the target's embedding, and it never sees text."""
    config, writer = model.config, gguf.GGUFWriter(path, "eagle3")
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(config.target_vocab_size)
    writer.add_array("eagle3.target_layers", [*config.layers])
    writer.add_uint32("eagle3.target_hidden_size", config.target_width)
    writer.add_context_length(config.context)
    writer.add_embedding_length(config.width)
    writer.add_feed_forward_length(config.hidden)
    writer.add_block_count(1)
    writer.add_head_count(config.heads)
    writer.add_head_count_kv(config.kv_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope["rope_theta"])
    writer.add_layer_norm_rms_eps(config.norm_eps)
    for name, weight in model.named_parameters():
        part, values = name.split(".")[-2], weight.detach().float().cpu()
        if part in ("q_proj", "k_proj"):
            values = adjacent_pairs(values, config.head_dim)
        fits = values.ndim > 1 and values.shape[1] % _BLOCK == 0
        kind = gguf.GGMLQuantizationType["Q8_0" if fits else "F32"]
        stored = gguf.quantize(values.numpy(), kind)
        writer.add_tensor(f"{_NAMES[part]}.weight", stored, raw_dtype=kind)
    writer.add_tensor("d2t", model.tokens.cpu().numpy())  # The ids themselves, and no offsets.
    finish(writer)
